// Under unified shared memory, the host can follow what omp_target_alloc gives.
// ENV: FAKE_CUDA_PAGEABLE_ACCESS=1
#include <assert.h>
#include <omp.h>

#pragma omp requires unified_shared_memory

int main(void) {
  int *value = omp_target_alloc(sizeof *value, 0);
  *value = 21;
#pragma omp target is_device_ptr(value)
  *value *= 2;
  assert(*value == 42);
  omp_target_free(value, 0);
}
