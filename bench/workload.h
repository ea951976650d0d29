// What the benchmarks share. A workload times its own loop and gives its number of operations.
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(c) \
  do { if (!(c)) { fprintf(stderr, "%s:%d: wrong result: %s\n", __FILE__, __LINE__, #c); exit(1); } } while (0)

static double started, elapsed;
static void start(void) { started = omp_get_wtime(); }
static void stop(void) { elapsed = omp_get_wtime() - started; }

// A loop's count, cut by WORKLOAD_DIVISOR where only the result matters.
static int rounds(int full) {
  const char *divisor = getenv("WORKLOAD_DIVISOR");
  return divisor && atoi(divisor) > 0 ? (full - 1) / atoi(divisor) + 1 : full;
}

static long nowait_chain(int N) {
  long x = 0;
#pragma omp target data map(x)
  {
    start();
    for (int i = 0; i < N; i++) {
#pragma omp target map(x) depend(inout : x) nowait
      { x++; }
    }
#pragma omp taskwait
    stop();
  }
  REQUIRE(x == N);
  return N;
}

struct workload { const char *name; long (*run)(void); };
#define WORKLOAD(f) {#f, f}

static int run_workloads(const struct workload *workloads, size_t count, int argc, char **argv) {
  int on_host = 1;
#pragma omp target map(from : on_host)
  on_host = omp_is_initial_device();
  REQUIRE(!on_host);
  for (size_t w = 0; w < count; w++) {
    int wanted = argc == 1;
    for (int i = 1; i < argc; i++) wanted |= !strcmp(argv[i], workloads[w].name);
    if (!wanted) continue;
    long operations = workloads[w].run();
    printf("%s %.1f\n", workloads[w].name, elapsed * 1e9 / operations);
    fflush(stdout);
  }
  return 0;
}
