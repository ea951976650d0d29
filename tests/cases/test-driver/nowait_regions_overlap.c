// Two deferred kernels that share freshly mapped input are on the device at once: each waits for the other.
#include "driver.h"

int main(void) {
  int arrived = 0, input = 1, seen[2] = {0};
#pragma omp target data map(to : arrived)
  {
    for (int i = 0; i < 2; i++) {
#pragma omp target nowait map(to : input) map(from : seen[i : 1]) map(alloc : arrived)
      {
        __atomic_fetch_add(&arrived, input, __ATOMIC_RELAXED);
        while ((seen[i] = *(volatile int *)&arrived) < 2) {}
      }
    }
#pragma omp taskwait
  }
  assert(seen[0] == 2 && seen[1] == 2 && COUNTER("kernel_overlaps") > 0);
}
