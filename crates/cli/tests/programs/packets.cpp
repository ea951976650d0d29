// Launches of every kind, each of which checks its result.
#include <cassert>
#include <omp.h>

#pragma omp begin declare target
struct Start {
  volatile int value;
  Start() { value = 5; }
  ~Start() { value = 0; }
} start;
int ways(int steps) { return steps < 2 ? 1 : ways(steps - 1) + ways(steps - 2); }
#pragma omp end declare target

int main(int words, char **) {
  // A narrower value would leave junk in the rest of its argument.
  long count = words;
  int sum = 0, cells = 0, deep = 0, workers = 0;
#pragma omp target teams distribute parallel for reduction(+ : sum)
  for (int i = 0; i < 1000; i++) sum += count;
#pragma omp target teams distribute parallel for num_teams(3) thread_limit(128) reduction(+ : sum)
  for (int i = 0; i < 1000; i++) sum += count;
#pragma omp target teams ompx_bare num_teams(2, 3) thread_limit(4, 5, 6) ompx_dyn_cgroup_mem(100) map(cells)
  __atomic_fetch_add(&cells, 1, __ATOMIC_RELAXED);
#pragma omp target teams num_teams(2) thread_limit(128 * count) map(deep, workers)
  {
    deep = ways(start.value);
#pragma omp parallel
    __atomic_fetch_add(&workers, 1, __ATOMIC_RELAXED);
  }
  assert(sum == 2000 * count && cells == 720 && deep == 8 && workers > 0 && workers <= 256);
}
