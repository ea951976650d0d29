// Three kernels whose cost depends on the device library. Usage: kernels [name...]
#include "workload.h"

static long kernel_triad(void) {
  const int N = rounds(50), L = rounds(1 << 24);
  double *a = malloc(L * 8L), *b = calloc(L, 8), *c = calloc(L, 8);
  b[L - 1] = c[L - 1] = 1;
#pragma omp target data map(from : a[:L]) map(to : b[:L], c[:L])
  for (int i = -1; i < N; i++) {
    if (i == 0) start();
#pragma omp target teams distribute parallel for
    for (int j = 0; j < L; j++) a[j] = b[j] + 3 * c[j];
    stop();
  }
  REQUIRE(a[L - 1] == 4);
  return N;
}

static long kernel_reduction(void) {
  const int N = rounds(50), L = rounds(1 << 24);
  double *a = calloc(L, 8), sum = 0;
#pragma omp target data map(to : a[:L])
  for (int i = -1; i < N; i++) {
    if (i == 0) start();
#pragma omp target teams distribute parallel for reduction(+ : sum)
    for (int j = 0; j < L; j++) sum += a[j] + 1;
    stop();
  }
  REQUIRE(sum == (N + 1.0) * L);
  return N;
}

// The optimiser cannot make this one SPMD, because its sequential code may print.
static long kernel_generic(void) {
  enum { COLUMNS = 1024 };
  const int N = rounds(50), ROWS = rounds(1 << 14);
  double *a = calloc(ROWS, COLUMNS * 8);
#pragma omp target data map(a[:ROWS * COLUMNS])
  for (int i = -1; i < N; i++) {
    if (i == 0) start();
#pragma omp target teams distribute
    for (int row = 0; row < ROWS; row++) {
      double shift = row;
      if (a[row * COLUMNS] < 0) printf("row %d is negative\n", row);
#pragma omp parallel for
      for (int column = 0; column < COLUMNS; column++) a[row * COLUMNS + column] += shift;
    }
    stop();
  }
  REQUIRE(a[ROWS * COLUMNS - 1] == (N + 1.0) * (ROWS - 1));
  return N;
}

static const struct workload workloads[] = {WORKLOAD(kernel_triad), WORKLOAD(kernel_reduction), WORKLOAD(kernel_generic)};

int main(int argc, char **argv) { return run_workloads(workloads, sizeof workloads / sizeof *workloads, argc, argv); }
