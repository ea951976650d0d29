// Under unified shared memory, which is how an APU is used, maps and updates copy and allocate nothing.
#include "driver.h"

#pragma omp requires unified_shared_memory

int main(void) {
  int *values = calloc(1 << 20, sizeof *values);
  long before = 0;
  for (int round = 0; round < 2; round++) {
    before = round ? COUNTER("copies") + CALLS("hsa_amd_memory_pool_allocate") : 0;
#pragma omp target data map(values[0 : 1 << 20])
    {
#pragma omp target teams distribute parallel for
      for (int i = 0; i < 100; i++) values[i] += i;
#pragma omp target update from(values[0 : 100])
    }
  }
  assert(values[99] == 198 && COUNTER("copies") + CALLS("hsa_amd_memory_pool_allocate") == before);
}
