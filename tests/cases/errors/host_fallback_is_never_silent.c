// With no device, and offloading neither mandatory nor disabled, regions run on the host after one
// warning that says why.
// ENV: OMP_TARGET_OFFLOAD=default OUTBOARD_CPU_DEVICES=0
// SAYS: warning: no device can run.*holds an image for x86-64 CPUs; cpu is unavailable.*run on the host
// NEVER: warning.*warning
#include <assert.h>

int main(void) {
  int value = 0;
  for (int i = 0; i < 2; i++) {
#pragma omp target map(to : value)
    value += 1;
  }
  assert(value == 2);
}
