// No device could set this heap aside.
// ENV: LIBOMPTARGET_HEAP_SIZE=900T LIBOMPTARGET_DEVICE_RTL_DEBUG=8
// FLAGS: -O2
// NEVER: heap
#include <assert.h>

int main(void) {
  int sum = 0;
#pragma omp target teams distribute parallel for schedule(dynamic) reduction(+ : sum)
  for (int i = 0; i < 100; i++) sum += i;
  assert(sum == 4950);
}
