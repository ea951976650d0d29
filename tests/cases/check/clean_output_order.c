// What kernels print takes its place among the host's lines. With an argument, a kernel ends the program or never ends.
// NEVER: error
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
  char ending = argc > 1 ? argv[1][0] : 0;
  int worker;
#pragma omp target map(from : worker)
  worker = getpid();
  fprintf(stderr, "%d %d\n", getpid(), worker);
  for (int step = 0; step < 2; step++) {
    printf("host %d\n", step);
#pragma omp target
    {
      printf("kernel %d\n", step);
      if (ending == 'e') exit(42);
      assert(ending != 'a');
      while (ending == 'n') sleep(1);
    }
  }
  return argc > 1 ? 3 : 0;
}
