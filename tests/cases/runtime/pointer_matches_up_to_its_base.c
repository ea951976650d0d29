// A pointer that lies between a mapped section and that section's base is translated with it. What a
// pointer matches follows the mappings as they change from launch to launch.
#include <assert.h>
#include <stdint.h>

static uintptr_t seen_on_device(int *pointer) {
  uintptr_t seen;
#pragma omp target data map(from : seen)
  for (int repeat = 0; repeat < 2; repeat++) {
#pragma omp target map(alloc : seen)
    seen = (uintptr_t)pointer;
  }
  return seen;
}

int main(void) {
  int values[16] = {0}, *pointer = values;
  assert(seen_on_device(pointer) == (uintptr_t)values);
#pragma omp target data map(tofrom : pointer[10 : 4])
  {
    assert(seen_on_device(pointer) != (uintptr_t)values);
#pragma omp target
    pointer[11] = 7;
    assert(values[11] == 0);
  }
  assert(values[11] == 7 && seen_on_device(pointer) == (uintptr_t)values);
}
