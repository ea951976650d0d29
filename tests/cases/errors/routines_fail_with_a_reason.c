// A routine that can report failure does so, says why, and changes nothing.
// SAYS: routines_fail_with_a_reason.c:11: omp_target_alloc: there is no device 99.*omp_target_memcpy: .*no device -7.*pointer is null
// SAYS: 3 elements at offset 2 do not fit in the source's 4.*already mapped.*not associated
#include <assert.h>
#include <omp.h>
#include <stddef.h>

int main(void) {
  int host = omp_get_initial_device(), grid[2][4] = {{1}}, copy[2][4] = {0};
  size_t volume[] = {1, 3}, origin[] = {0, 0}, offset[] = {0, 2}, shape[] = {2, 4};
  assert(!omp_target_alloc(8, 99));
  assert(omp_target_memcpy(copy, grid, sizeof grid, 0, 0, host, -7));
  assert(omp_target_memcpy(NULL, grid, sizeof grid, 0, 0, 0, host));
  assert(omp_target_memcpy_rect(copy, grid, sizeof(int), 2, volume, origin, offset, shape, shape, host, host));
  void *remote = omp_target_alloc(sizeof grid, 0);
#pragma omp target data map(to : grid) device(0)
  {
    assert(omp_target_associate_ptr(grid, remote, sizeof grid, 0, 0));
    assert(omp_target_disassociate_ptr(grid, 0) && omp_target_is_present(grid, 0));
  }
  assert(copy[0][0] == 0);
}
