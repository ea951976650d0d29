// A launch needs memory too, for its threads' stacks. It gets what the pool keeps idle, and runs once.
// ENV: FAKE_CUDA_FAIL=cuLaunchKernel:1:2
#include "driver.h"
#include <omp.h>

int main(void) {
  int runs = 0;
  omp_target_free(omp_target_alloc(64 << 20, 0), 0);
  assert(COUNTER("device_bytes") >= 64 << 20);
#pragma omp target map(runs)
  runs++;
  assert(runs == 1 && COUNTER("device_bytes") < 64 << 20);
}
