// `always` and `delete` on an item reach everything that its mapper maps.
#include <assert.h>
#include <omp.h>

struct Vector { int count; int *values; };
#pragma omp declare mapper(struct Vector v) map(v, v.values[0 : v.count])

int main(void) {
  int device = omp_get_default_device(), values[2] = {1, 2};
  struct Vector vector = {2, values};
  for (int i = 0; i < 3; i++) {
#pragma omp target enter data map(to : vector)
  }
  values[1] = 20;
#pragma omp target map(always, tofrom : vector)
  vector.values[1] += 1;
  assert(values[1] == 21 && vector.values == values);
#pragma omp target exit data map(delete : vector)
  assert(!omp_target_is_present(&vector, device) && !omp_target_is_present(values, device));
}
