// A library that joins MPI as Python's binding does, and waits for all ranks.
#include <mpi.h>

void meet(void) {
  int has_begun;
  MPI_Initialized(&has_begun);
  if (!has_begun)
    MPI_Init(0, 0);
  MPI_Barrier(MPI_COMM_WORLD);
}
