// A fill and a rectangular copy run as tasks in the order that a depend object gives. The copy keeps
// its own description, whose arrays change as soon as the call returns.
#include <assert.h>
#include <omp.h>

int main(void) {
  int device = omp_get_default_device(), host = omp_get_initial_device();
  char grid[4][6] = {0}, *remote = omp_target_alloc(sizeof grid, device);
  size_t volume[] = {2, 3}, offset[] = {1, 2}, shape[] = {4, 6};
  omp_depend_t order;
#pragma omp depobj(order) depend(inout : grid)
  assert(omp_target_memset(remote, 7, sizeof grid, device) == remote);
  assert(omp_target_memset_async(remote + 12, 0x109, 12, device, 1, &order) == remote + 12);
  assert(!omp_target_memcpy_rect_async(grid, remote, 1, 2, volume, offset, offset, shape, shape, host, device, 1, &order));
  volume[0] = offset[0] = shape[1] = 0;
#pragma omp taskwait
  for (int y = 0; y < 4; y++)
    for (int x = 0; x < 6; x++)
      assert(grid[y][x] == (x < 2 || x > 4 ? 0 : y == 1 ? 7 : y == 2 ? 9 : 0));
  omp_target_free(remote, device);
}
