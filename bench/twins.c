// The work of twins.f90, in C. Usage: twins [name...]
#include "workload.h"

static long triad_of(int n, int repeats) {
  double *a = malloc(n * 8L), *b = calloc(n, 8), *c = calloc(n, 8);
  b[n - 1] = c[n - 1] = 1;
#pragma omp target data map(from : a[:n]) map(to : b[:n], c[:n])
  for (int round = -1; round < repeats; round++) {
    if (round == 0) start();
#pragma omp target teams distribute parallel for
    for (int i = 0; i < n; i++) a[i] = b[i] + 3 * c[i];
    stop();
  }
  REQUIRE(a[n - 1] == 4);
  return repeats;
}

static long triad(void) { return triad_of(1 << 24, 30); }
static long triad_in_cache(void) { return triad_of(1 << 16, 10000); }

static long present_4(void) {
  enum { N = 1000000, L = 64 };
  double *a = calloc(L, 8), *b = calloc(L, 8), *c = calloc(L, 8), *d = calloc(L, 8);
#pragma omp target data map(a[:L], b[:L], c[:L], d[:L])
  {
    start();
    for (int round = 0; round < N; round++) {
#pragma omp target map(a[:L], b[:L], c[:L], d[:L])
      a[0] += 1 + b[0] + c[0] + d[0];
    }
    stop();
  }
  REQUIRE(a[0] == N);
  return N;
}

static const struct workload workloads[] = {WORKLOAD(triad), WORKLOAD(triad_in_cache), WORKLOAD(present_4)};

int main(int argc, char **argv) { return run_workloads(workloads, sizeof workloads / sizeof *workloads, argc, argv); }
