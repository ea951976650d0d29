// What stops a queue or a copy, or would do so, gives one error that names the kernel.
// FLAGS: -fopenmp-extensions
// ENV: FAKE_HSA_QUIET=1
// RUN: trap FAILS: main_l25 failed: the kernel trapped.*HSA_STATUS_ERROR_EXCEPTION
// RUN: threads FAILS: main_l28 failed: it is given 2000 threads in a team
// RUN: LIBOMPTARGET_STACK_SIZE=1M FAILS: main_l31 failed: there is no room for the threads' stacks; lower LIBOMPTARGET_STACK_SIZE
// RUN: beside FAILS: memory fault at address 0x7000: no page is there, in kernel \w+_main_l36 or \w+_main_l39
// NEVER: fake-hsa
#include "driver.h"
#include <unistd.h>

static int ways(int steps) { return steps < 2 ? 1 : ways(steps - 1) + ways(steps - 2); }

int main(int count, char **words) {
  int value = 5, *wild = (int *)0x7000;
  char mode = words[1][0];
  // The runtime has read its settings by now.
  if (mode == 'L' && !getenv("LIBOMPTARGET_STACK_SIZE")) {
    putenv(words[1]);
    execv(words[0], words);
  }
#pragma omp target enter data map(to : value)

  if (mode == 't' && words[1][1] == 'r') {
#pragma omp target
    __builtin_trap();
  } else if (mode == 't') {
#pragma omp target teams ompx_bare num_teams(1) thread_limit(2000) map(value)
    value = 1;
  } else if (mode == 'L') {
#pragma omp target map(value)
    value = ways(value);
  }
#pragma omp parallel num_threads(2)
  if (omp_get_thread_num() == 0) {
#pragma omp target map(value)
    for (*(volatile int *)&value = 0; *(volatile int *)&value == 0;) {}
  } else {
#pragma omp target map(value)
    {
      while (*(volatile int *)&value) {}
      value = *wild;
    }
  }
}
