// Each schedule runs each iteration once, and knows the last.
// ENV: OUTBOARD_CPU_THREAD_LIMIT=256
#include <assert.h>
#include <omp.h>

enum { N = 333, THREADS = 40 };
#define PRAGMA(text) _Pragma(#text)

#define LOOP(type, ...) \
  PRAGMA(omp for lastprivate(last) __VA_ARGS__) \
  for (type i = 0; i < n; i++) { \
    PRAGMA(omp atomic) runs[i]++; \
    owner[i] = omp_get_thread_num(), last = i; \
  } \
  PRAGMA(omp single) { assert(last == n - 1); last = -1, loops++; }

#define LEAGUE(...) \
  PRAGMA(omp target teams distribute __VA_ARGS__ num_teams(2) map(runs)) \
  for (int i = 0; i < n; i++) runs[i]++, final = i; \
  loops++;
#define LEAGUE_TO_THE_LAST(...) LEAGUE(__VA_ARGS__ lastprivate(final) map(final)) assert(final == n - 1), final = -1;

static void check(int n) {
  int runs[N] = {0}, owner[N], order[N], loops = 0, done = 0;
  long last = -1, final = -1;
#pragma omp target parallel num_threads(THREADS) map(runs, loops) map(alloc : owner, order) map(to : last, done)
  {
    LOOP(int, schedule(static))
    LOOP(unsigned long, schedule(static, 7))
#pragma omp single
    for (int i = 0; i < n; i++) assert(owner[i] == i / 7 % THREADS);
    LOOP(unsigned, schedule(monotonic : dynamic))
    LOOP(long, schedule(monotonic : dynamic, 5))
#pragma omp single
    for (int i = 0; i < n; i++) assert(owner[i] == owner[i / 5 * 5]);
    LOOP(int, schedule(guided, 2))
    LOOP(int, schedule(auto))
    for (omp_sched_t kind = omp_sched_static; kind <= omp_sched_auto; kind++) {
      omp_set_schedule(kind, 3);
      LOOP(int, schedule(monotonic : runtime))
#if defined __NVPTX__ || defined __AMDGCN__ // libomp keeps the schedule that the region began with.
#pragma omp single
      for (int i = 0; i < n && kind == omp_sched_static; i++) assert(owner[i] == i / 3 % THREADS);
#endif
    }
    for (int again = 0; again < 2; again++) {
#pragma omp for schedule(dynamic, 2) nowait
      for (int i = 0; i < n; i++) __atomic_fetch_add(&runs[i], 1, __ATOMIC_RELAXED);
    }
#pragma omp for ordered schedule(static, 2)
    for (int i = 0; i < n; i++) {
#pragma omp ordered
      assert(done++ == i);
    }
#pragma omp for ordered(1)
    for (int i = 0; i < n; i++) {
#pragma omp ordered depend(sink : i - 1)
      order[i] = i ? order[i - 1] + 1 : 0;
#pragma omp ordered depend(source)
    }
    assert(order[n - 1] == n - 1);
#pragma omp sections
    {
      loops++;
#pragma omp section
      done = 0;
    }
#pragma omp masked filter(THREADS - 1)
    loops++;
  }
  LEAGUE_TO_THE_LAST()
  LEAGUE_TO_THE_LAST(dist_schedule(static, 10))
  LEAGUE_TO_THE_LAST(parallel for)
  LEAGUE_TO_THE_LAST(parallel for dist_schedule(static))
  LEAGUE(parallel for dist_schedule(static, 50) schedule(static, 4) private(final))
  LEAGUE(parallel for schedule(dynamic, 3) private(final))
#pragma omp target teams distribute parallel for collapse(2) map(runs)
  for (int i = 0; i < n; i++)
    for (int j = 0; j < 3; j++) __atomic_fetch_add(&runs[i], 1, __ATOMIC_RELAXED);
  for (int i = 0; i < N; i++) assert(runs[i] == (i < n ? loops + 3 : 0));
}

int main(void) {
  check(1);
  check(THREADS - 1);
  check(N);
}
