// A forked child offloads on its own copy of the mappings, large copies included.
#include <assert.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { COUNT = 8 << 20 };

static void increment_ends(int *values) {
#pragma omp target map(tofrom : values[0 : COUNT])
  values[0] += 1, values[COUNT - 1] += 1;
}

int main(void) {
  int *values = calloc(COUNT, sizeof *values), status = -1;
  increment_ends(values);
  pid_t child = fork();
  increment_ends(values);
  assert(values[0] == 2 && values[COUNT - 1] == 2);
  assert(child == 0 || (waitpid(child, &status, 0) == child && status == 0));
}
