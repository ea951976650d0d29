// Chunks stream through the device, two interleaved columns are sent, and a solver's last step changes nothing.
// NEVER: duplicate transfer|round trip|repeated allocation|unused allocation|unused transfer
// SAYS: No waste was found
enum { N = 1 << 10, CHUNKS = 8, ROWS = 64 };
static double input[N * CHUNKS], grid[ROWS][4], solution[N];

int main(void) {
  double sum = 0;
  for (int chunk = 0; chunk < CHUNKS; chunk++) {
#pragma omp target map(to : input[chunk * N : N]) map(tofrom : sum)
    sum += input[chunk * N] + 1;
  }
#pragma omp target data map(alloc : grid)
  {
    for (int row = 0; row < ROWS; row++) grid[row][0] = grid[row][3] = 1;
#pragma omp target update to(grid[0 : ROWS][0 : 1])
#pragma omp target update to(grid[0 : ROWS][3 : 1])
#pragma omp target map(tofrom : sum)
    sum += grid[5][0] + grid[5][3];
  }
#pragma omp target data map(to : solution)
  for (double before = -1; solution[0] != before;) {
    before = solution[0];
#pragma omp target
    solution[0] += solution[0] < 10;
#pragma omp target update from(solution)
  }
  return sum != CHUNKS + 2;
}
