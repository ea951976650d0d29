// Other shapes of program than those in overhead.c, the same work at two sizes, and start-up.
// Usage: shapes [name...]
#include "workload.h"

struct mesh { int cells; double *weights, *values; };

static long present_members(void) {
  enum { N = 50000, L = 64 };
  struct mesh mesh = {L, calloc(L, 8), calloc(L, 8)};
#pragma omp target data map(mesh, mesh.weights[:L], mesh.values[:L])
  {
    start();
    for (int i = 0; i < N; i++) {
#pragma omp target map(mesh, mesh.weights[:L], mesh.values[:L])
      { mesh.values[0] += 1 + mesh.weights[1]; }
    }
    stop();
  }
  REQUIRE(mesh.values[0] == N);
  return N;
}

static long fresh_members(void) {
  enum { N = 50000, L = 16 };
  struct mesh mesh = {L, calloc(L, 8), calloc(L, 8)};
  start();
  for (int i = 0; i < N; i++) {
#pragma omp target map(to : mesh, mesh.weights[:L]) map(mesh.values[:L])
    { mesh.values[0] += 1 + mesh.weights[1]; }
  }
  stop();
  REQUIRE(mesh.values[0] == N);
  return N;
}

static long present_and_result(void) {
  enum { N = 50000, L = 64 };
  double *a = calloc(L, 8), *b = calloc(L, 8), *c = calloc(L, 8), sum = 0;
#pragma omp target data map(a[:L], b[:L], c[:L])
  {
    start();
    for (int i = 0; i < N; i++) {
#pragma omp target map(sum)
      { sum += 1 + a[0] + b[0] + c[0]; }
    }
    stop();
  }
  REQUIRE(sum == N);
  return N;
}

static long nested_data(void) {
  enum { N = 50000, L = 64 };
  double a[L] = {0}, b[L] = {1};
#pragma omp target data map(a, b)
  {
    start();
    for (int i = 0; i < N; i++) {
#pragma omp target data map(a, b)
#pragma omp target
      { a[0] += b[0]; }
    }
    stop();
  }
  REQUIRE(a[0] == N);
  return N;
}

static long threads_share_data(void) {
  enum { N = 50000, L = 64 };
  double table[L] = {1};
#pragma omp target data map(to : table)
  {
    start();
#pragma omp parallel
    for (int i = 0; i < N; i++) {
#pragma omp target
      { if (table[0] != 1) __builtin_trap(); }
    }
    stop();
  }
  return N;
}

static long threads_map_fresh(void) {
  enum { N = 50000, L = 16 };
  start();
#pragma omp parallel
  {
    double a[L] = {0}, b[L] = {1};
    for (int i = 0; i < N; i++) {
#pragma omp target map(a) map(to : b)
      { a[0] += b[0]; }
    }
    REQUIRE(a[0] == N);
  }
  stop();
  return N;
}

static long long_nowait_chain(void) { return nowait_chain(100000); }

static long teams_reduction(void) {
  enum { L = 1024 };
  const int N = rounds(10000);
  double *a = calloc(L, 8), sum = 0;
#pragma omp target data map(to : a[:L])
  {
    start();
    for (int i = 0; i < N; i++) {
#pragma omp target teams distribute parallel for reduction(+ : sum)
      for (int j = 0; j < L; j++) sum += a[j] + 1;
    }
    stop();
  }
  REQUIRE(sum == (double)N * L);
  return N;
}

static long update_columns(void) {
  enum { ROWS = 2000 };
  const int N = rounds(50);
  static double grid[ROWS][4];
#pragma omp target data map(to : grid)
  {
    grid[ROWS - 2][0] = grid[ROWS - 1][0] = 5;
    start();
    for (int i = 0; i < N; i++) {
#pragma omp target update to(grid[0 : ROWS / 2 : 2][0 : 1])
    }
    stop();
#pragma omp target update from(grid)
  }
  REQUIRE(grid[ROWS - 2][0] == 5 && grid[ROWS - 1][0] == 0);
  return N;
}

// A long kernel, in which a runtime can only lose: by a poor grid or by badly placed arrays.
static long triad(void) {
  const long N = rounds(50), L = rounds(1 << 25);
  double *a = malloc(L * 8), *b = calloc(L, 8), *c = calloc(L, 8);
  b[L - 1] = c[L - 1] = 1;
#pragma omp target data map(from : a[:L]) map(to : b[:L], c[:L])
  for (int i = -1; i < N; i++) {
    if (i == 0) start();
#pragma omp target teams distribute parallel for
    for (long j = 0; j < L; j++) a[j] = b[j] + 3 * c[j];
    stop();
  }
  REQUIRE(a[L - 1] == 4);
  return N;
}

static long map_rewritten(long bytes, int times) {
  long count = bytes / 8;
  double *a = calloc(count, 8);
  start();
  for (int i = 0; i < times; i++) {
#pragma omp target map(a[:count])
    for (long j = 0; j < count; j += 512) a[j] += 1;
  }
  stop();
  REQUIRE(a[count - 512] == times);
  free(a);
  return times;
}
static long map_rewritten_64m(void) { return map_rewritten(64 << 20, rounds(10)); }

struct row { int length; double *values; };
#pragma omp declare mapper(struct row r) map(r, r.values[:r.length])

// LLVM's cost here is quadratic, so these sizes are for timing Outboard alone.
static long mapper(int count) {
  struct row *rows = malloc(count * sizeof *rows);
  for (int i = 0; i < count; i++) rows[i] = (struct row){4, calloc(4, 8)};
  start();
#pragma omp target map(rows[:count])
  for (int i = 0; i < count; i++) rows[i].values[3] = i;
  stop();
  REQUIRE(rows[count - 1].values[3] == count - 1);
  return count;
}
static long mapper_100k(void) { return mapper(100000); }
static long mapper_1m(void) { return mapper(1000000); }

static long mappings(long count) {
  int *pool = malloc(count * 32);
  for (long i = 0; i < count * 8; i++) pool[i] = i;
  start();
  for (long i = 0; i < count; i++) {
    int *p = pool + (i * 7919 % count) * 8;
#pragma omp target enter data map(to : p[:8])
  }
  for (long i = 0; i < count; i++) {
    int *p = pool + (i * 104729 % count) * 8;
#pragma omp target exit data map(from : p[:8])
  }
  stop();
  REQUIRE(pool[count] == count && !omp_target_is_present(pool, omp_get_default_device()));
  return count;
}
static long mappings_100k(void) { return mappings(100000); }
static long mappings_1m(void) { return mappings(1000000); }

// The whole process is timed from outside.
static long start_time(void) { return 1; }

// The peak, in KiB, in place of a time.
static long start_memory(void) {
  char line[256];
  FILE *status = fopen("/proc/self/status", "r");
  while (fgets(line, sizeof line, status)) sscanf(line, "VmHWM: %lf", &elapsed);
  return 1000000000;
}

static const struct workload workloads[] = {
    WORKLOAD(present_members),    WORKLOAD(fresh_members),     WORKLOAD(present_and_result), WORKLOAD(nested_data),
    WORKLOAD(threads_share_data), WORKLOAD(threads_map_fresh), WORKLOAD(long_nowait_chain),  WORKLOAD(map_rewritten_64m),
    WORKLOAD(mapper_100k),        WORKLOAD(mapper_1m),         WORKLOAD(mappings_100k),      WORKLOAD(mappings_1m),
    WORKLOAD(start_time),         WORKLOAD(start_memory),      WORKLOAD(teams_reduction),    WORKLOAD(update_columns),
    WORKLOAD(triad)};

int main(int argc, char **argv) { return run_workloads(workloads, sizeof workloads / sizeof *workloads, argc, argv); }
