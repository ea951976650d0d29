// Short nowait loops run without libomp. Each iteration must still happen once, in a team that agrees with
// what the loop is told of it. The image must import nothing but what such loops call.
#include <omp.h>
#include <stdint.h>
#include <stdio.h>

enum { N = 100 };
static int hits[N], wrong;

#define PRAGMA(...) _Pragma(#__VA_ARGS__)
#define LOOP(type, ...)                                                                                    \
  for (int trips = 0; trips <= N; trips += trips < 2 ? 1 : 49) {                                           \
    long sum = 0, last = -1;                                                                               \
    PRAGMA(omp target teams __VA_ARGS__ nowait map(hits, last) reduction(+ : sum) lastprivate(last))       \
    for (type i = trips; i > 0; i--) hits[i - 1]++, sum += i, last = i;                                    \
    PRAGMA(omp taskwait)                                                                                   \
    check(#type " " #__VA_ARGS__, trips, sum == trips * (trips + 1) / 2 && (last == 1 || !trips));         \
  }
#define LOOPS(...) \
  LOOP(int32_t, __VA_ARGS__) LOOP(uint32_t, __VA_ARGS__) LOOP(int64_t, __VA_ARGS__) LOOP(uint64_t, __VA_ARGS__)

static void check(const char *loop, int trips, int is_right) {
  for (int i = 0; i < N; i++) is_right &= hits[i] == (i < trips), hits[i] = 0;
  if (!is_right) wrong = printf("%s is wrong with %d trips\n", loop, trips);
}

int main(void) {
  LOOPS(distribute parallel for)
  LOOPS(distribute parallel for schedule(dynamic, 3))
  LOOP(int, distribute)
  LOOP(int, distribute parallel for dist_schedule(static, 7) schedule(static, 3))
  LOOP(int, distribute parallel for schedule(guided) thread_limit(64) num_threads(32))
  LOOP(int, distribute parallel for if (parallel : trips > 2) num_teams(1))
  LOOP(int, distribute parallel for num_teams(2))

  // More words than fit in registers, regions within the loop, and many kernels at once.
  int a = 1, b = 2, c = 3, d = 4, e = 5, f = 6, g = 7;
  for (int part = 0; part < N; part += 2) {
#pragma omp target teams distribute nowait map(hits[part : 2])
    for (int i = part; i < part + 2; i++) {
#pragma omp parallel
      {
        int is_told_right = omp_get_thread_num() < omp_get_num_threads() && omp_get_team_num() < omp_get_num_teams();
#pragma omp single
        hits[i] += is_told_right + a + b + c + d + e + f + g;
#pragma omp for schedule(dynamic)
        for (int j = 0; j < 28; j++) {
#pragma omp critical
          hits[i]--;
        }
      }
    }
  }
#pragma omp taskwait
  check("a loop of regions", N, 1);
  return wrong;
}
