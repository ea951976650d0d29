// The default device may change inside a data region, and between `enter data` and `exit data`.
#include <assert.h>
#include <omp.h>

int main(void) {
  if (omp_get_num_devices() < 2) return 0;
  int x = 1;
  omp_set_default_device(0);
#pragma omp target data map(x)
  {
#pragma omp target map(x)
    x++;
    omp_set_default_device(1);
  }
  assert(x == 2 && !omp_target_is_present(&x, 0));

  for (int device = 0; device < 2; device++) {
    omp_set_default_device(device);
#pragma omp target enter data map(alloc : x)
  }
  omp_set_default_device(0);
#pragma omp target exit data map(release : x)
  assert(!omp_target_is_present(&x, 0) && omp_target_is_present(&x, 1));
}
