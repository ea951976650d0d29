// The memory routines waste as directives do, and their lines come from the debug information.
// SAYS: repeated allocation: the block at routines.c:14 [^\n]* 5 times
// SAYS: duplicate transfer: the block from routines.c:12 at routines.c:15 [^\n]* 5 times
// SAYS: unused allocation: the block at routines.c:20
// SAYS: unused transfer: the block from routines.c:12 at routines.c:22 [^\n]* 1 time,
#include <omp.h>
enum { N = 1 << 10, STEPS = 6 };
static int table[N] = {1};

int main(void) {
  int host = omp_get_initial_device(), sum = 0;
  int *copy = omp_target_alloc(sizeof table, 0);
  for (int step = 0; step < STEPS; step++) {
    int *scratch = omp_target_alloc(sizeof table, 0);
    omp_target_memcpy(copy, table, sizeof table, 0, 0, 0, host);
#pragma omp target is_device_ptr(copy, scratch) map(tofrom : sum)
    sum += scratch[0] = copy[0];
    omp_target_free(scratch, 0);
  }
  omp_target_free(omp_target_alloc(4096, 0), 0);
  table[0] = 2;
  omp_target_memcpy(copy, table, sizeof table, 0, 0, 0, host);
  omp_target_free(copy, 0);
  return sum != STEPS;
}
