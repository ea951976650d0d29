// Succeeds if MPI's header bears out the claims that it is built with.
#include <mpi.h>
#include <stddef.h>

int main(void) { return !(CLAIMS); }
