// A worker with nothing to do, and a program that waits for a kernel, use a small part of a core.
#include <assert.h>
#include <time.h>
#include <unistd.h>

static double used(void) {
  struct timespec time;
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

int main(void) {
  double worker, program;
#pragma omp target device(0) map(from : worker)
  worker = used();
#pragma omp target device(1)
  {}
  program = used();
#pragma omp target device(1)
  sleep(1);
  program = used() - program;
#pragma omp target device(0) map(tofrom : worker)
  worker = used() - worker;
  assert(worker < 0.2 && program < 0.2);
}
