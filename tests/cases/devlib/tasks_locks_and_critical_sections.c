// ENV: OUTBOARD_CPU_THREAD_LIMIT=256
#include <assert.h>
#include <omp.h>

enum { THREADS = 40 };

#if defined __NVPTX__ || defined __AMDGCN__
#define UNTIED untied
#else // libomp 19 can deadlock on untied tasks that wait for others.
#define UNTIED
#endif

#pragma omp declare target
static int fibonacci(int n) {
  if (n < 2) return n;
  int left, right;
#pragma omp task shared(left) UNTIED
  {
    left = fibonacci(n - 1);
#pragma omp taskyield
  }
#pragma omp task shared(right) if (n > 4)
  right = fibonacci(n - 2);
#pragma omp taskwait
  return left + right;
}
#pragma omp end declare target

int main(void) {
  int in_critical = 0, in_lock = 0;
  omp_nest_lock_t lock;
#pragma omp target parallel num_threads(THREADS) map(in_critical, in_lock) map(alloc : lock)
  {
#pragma omp single
    omp_init_nest_lock(&lock);
#pragma omp critical(named)
    in_critical++;
    for (int is_done = 0; !is_done;) {
      if (omp_test_nest_lock(&lock)) {
        omp_set_nest_lock(&lock);
        in_lock++, is_done = 1;
        omp_unset_nest_lock(&lock);
        omp_unset_nest_lock(&lock);
      }
    }
  }
#pragma omp target teams num_teams(2) map(in_critical)
#pragma omp parallel for num_threads(3)
  for (int i = 0; i < 10; i++) {
#pragma omp critical
    in_critical++;
  }
  assert(in_critical == THREADS + 20 && in_lock == THREADS);

#pragma omp target parallel num_threads(2)
#pragma omp single
  {
    assert(fibonacci(8) == 21 && !omp_in_final());
    int value = 1, sum = 0, tasks = 0, last = 0, is_first = 1;
#pragma omp task depend(out : value) shared(value) final(1)
    value = 2 * omp_in_final();
#pragma omp task depend(inout : value) shared(value)
    value += 5;
#pragma omp taskloop num_tasks(6) firstprivate(is_first) lastprivate(last) reduction(+ : sum, tasks)
    for (int i = 100; i > 0; i -= 3) sum += i, tasks += is_first, is_first = 0, last = i;
#pragma omp taskwait
    assert(value == 7 && sum == 1717 && tasks == 6 && last == 1);
  }
}
