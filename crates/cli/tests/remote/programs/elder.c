// Greets a job as a worker of another version would.
#include <mpi.h>

int main(void) {
  char own[128] = "outboard 0.0.1 worker elsewhere", all[2][128];
  MPI_Request request;
  MPI_Init(0, 0);
  MPI_Iallgather(own, sizeof own, MPI_BYTE, all, sizeof own, MPI_BYTE, MPI_COMM_WORLD, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
#ifdef MPICH
  MPI_Ibarrier(MPI_COMM_WORLD, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
#endif
  MPI_Finalize();
  return 1;
}
