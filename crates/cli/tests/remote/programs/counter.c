// MPI, with a count of what the process sends and receives.
#include <mpi.h>
#include <signal.h>

long messages_sent, messages_received;
int signal_on_sending;

int MPI_Isend(const void *data, int count, MPI_Datatype type, int rank, int tag, MPI_Comm group, MPI_Request *request) {
  messages_sent++;
  if (signal_on_sending)
    raise(signal_on_sending);
  return PMPI_Isend(data, count, type, rank, tag, group, request);
}

int MPI_Irecv(void *data, int count, MPI_Datatype type, int rank, int tag, MPI_Comm group, MPI_Request *request) {
  messages_received++;
  return PMPI_Irecv(data, count, type, rank, tag, group, request);
}
