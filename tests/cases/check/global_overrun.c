// Variables of an image lie side by side, so each overrun lands in another or in padding.
// RUN: clean
// RUN: loop FAILS: global_overrun\.c:\d+: a kernel writes out of bounds, just past the end of the global 'depth'
// RUN: once FAILS: a kernel reads out of bounds, 8 bytes past the end of the global 'depth'
// RUN: rows FAILS: a kernel writes out of bounds, just past the end of the global 'grid'
// RUN: fill FAILS: a kernel writes out of bounds, just past the end of the global 'depth'
// RUN: copy FAILS: omp_target_memcpy writes out of bounds, just past the end of the global 'depth'
#include <omp.h>
#include <string.h>

enum { N = 16 };
double before[N], depth[N], grid[4][N], after[N];
#pragma omp declare target enter(before, depth, grid, after)

#pragma omp begin declare target
__attribute__((noinline)) static void scale(double *values, int count) {
  for (int i = 0; i < count; i++) values[i] = 2 * values[i] + i;
}

__attribute__((noinline)) static double depth_at(int index) { return depth[index]; }

__attribute__((optnone, noinline)) static void set_cell(int row, int column) { grid[row][column] = 1; }
#pragma omp end declare target

int main(int count, char **words) {
#define MORE(way) !strcmp(words[1], way)
  int is_once = MORE("once"), loop = N + MORE("loop"), row = 3 + MORE("rows"), fill = N + MORE("fill");
  double sum, zeros[2 * N] = {0};
#pragma omp target map(from : sum)
  {
#pragma clang loop vectorize(disable) unroll(disable)
    for (int i = 0; i < loop; i++) depth[i] = i;
    scale(before, count * N / 2), scale(depth, count * N / 2), scale(grid[0], count * 2 * N), scale(after, count * N / 2);
    set_cell(row, 0);
    sum = depth_at(N - 1 + 2 * is_once);
    for (int i = count * N / 2; i > 0; i--) sum += before[i - 1] * after[N - i];
    memset(depth, 0, fill * sizeof *depth);
  }
  int bytes = (N + MORE("copy")) * sizeof *depth;
  omp_target_memcpy(omp_get_mapped_ptr(depth, 0), zeros, bytes, 0, 0, 0, omp_get_initial_device());
  return sum < 0;
}
