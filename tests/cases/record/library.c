// A kernel works on memory that another CUDA library has allocated.
#include "../test-driver/driver.h"

int main(void) {
  int *values, sum = 0;
  // The first use of the device makes its context current.
#pragma omp target enter data map(to : sum)
  assert(!DRIVER(int, "cuMemAlloc_v2")(&values, 100 * sizeof(int)));
#pragma omp target teams distribute parallel for is_device_ptr(values)
  for (int i = 0; i < 100; i++) values[i] = i;
  values += 50;
#pragma omp target is_device_ptr(values) map(always, from : sum)
  sum = values[-1]++ + values[49];
  assert(sum == 49 + 99);
}
