// Many deferred kernels of every kind are in flight together, while more are being created. Each
// adds 1 to its own row.
// GPU FLAGS: -DROUNDS=3
#include <assert.h>
#include <omp.h>

#ifndef ROUNDS
#define ROUNDS 100
#endif
enum { ROWS = 16, COLUMNS = 64 };

int main(void) {
  static int grid[ROWS][COLUMNS];
#pragma omp target data map(tofrom : grid)
  for (int round = 0; round < ROUNDS; round++) {
    for (int row = 0; row < ROWS; row += 4) {
#pragma omp target teams distribute parallel for nowait
      for (int i = 0; i < COLUMNS; i++)
        grid[row][i] += 1;
#pragma omp target parallel for nowait
      for (int i = 0; i < COLUMNS; i++)
        grid[row + 1][i] += 1;
#pragma omp target teams distribute parallel for num_teams(2) nowait
      for (int i = 0; i < COLUMNS; i++)
        grid[row + 2][i] += 1;
#pragma omp target nowait
      for (int i = 0; i < COLUMNS; i++)
        grid[row + 3][i] += omp_get_num_threads();
      for (volatile int spin = 0; spin < 50 * round; spin++) {}
    }
#pragma omp taskwait
  }
  for (int i = 0; i < ROWS * COLUMNS; i++)
    assert(grid[i / COLUMNS][i % COLUMNS] == ROUNDS);
}
