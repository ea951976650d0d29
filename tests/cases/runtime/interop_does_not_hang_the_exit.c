// The program ends while a deferred directive still awaits a task.
// SAYS: still awaits its dependences
#include <omp.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

static atomic_int has_started;

int main(void) {
  int value;
  omp_interop_t object = omp_interop_none;
#pragma omp parallel num_threads(2)
#pragma omp single
  {
#pragma omp task depend(out : value)
    for (has_started = 1;;) sleep(1);
#pragma omp interop init(targetsync : object) depend(in : value) nowait
    while (!has_started) usleep(1000);
    exit(0);
  }
}
