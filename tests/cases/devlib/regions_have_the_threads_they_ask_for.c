// Parallel regions of every size and depth, in both modes, with barriers in each.
// ENV: OUTBOARD_CPU_THREAD_LIMIT=256 OMP_NUM_THREADS=4
#include <assert.h>
#include <omp.h>

enum { MOST = 128 };

#pragma omp declare target
// Each round reads what a neighbour wrote in the round before.
static void pass_around(int *ring, int threads) {
  int me = omp_get_thread_num();
  assert(omp_get_num_threads() == threads && omp_get_level() == 1 && omp_in_parallel() == (threads > 1));
  ring[me] = me;
  for (int round = 0; round < 3; round++) {
#pragma omp barrier
    int next = ring[(me + 1) % threads];
#pragma omp barrier
    ring[me] = next;
  }
}

static void check_nested(void) {
  int outer = omp_get_thread_num(), size = omp_get_num_threads(), runs = 0;
#pragma omp parallel
  {
    assert(omp_get_level() == 2 && omp_get_active_level() == 1 && omp_get_num_threads() == 1);
    assert(omp_get_ancestor_thread_num(1) == outer && omp_get_team_size(1) == size && omp_get_team_size(3) == -1);
    omp_set_num_threads(77);
#pragma omp for schedule(dynamic) reduction(+ : runs)
    for (int i = 0; i < 5; i++) runs++;
#pragma omp parallel
    runs += omp_get_level();
  }
  assert(runs == 8 && omp_get_thread_num() == outer && omp_get_level() == 1 && omp_get_max_threads() != 77);
}
#pragma omp end declare target

static void check_ring(const int *ring, int threads) {
  for (int i = 0; i < threads; i++) assert(ring[i] == (i + 3) % threads);
}

int main(void) {
  static const int sizes[] = {1, 5, 32, 45, 64};
  int ring[MOST];
  for (int s = 0; s < 5; s++) {
    int threads = sizes[s];
#pragma omp target parallel num_threads(threads) map(from : ring)
    pass_around(ring, threads);
    check_ring(ring, threads);

#pragma omp target map(from : ring)
    {
      omp_set_num_threads(threads);
      assert(omp_get_max_threads() == threads && omp_get_level() == 0 && omp_get_num_threads() == 1);
#pragma omp parallel
      pass_around(ring, threads);
    }
    check_ring(ring, threads);

    // The optimiser makes this one SPMD, with more threads than the region wants.
#pragma omp target map(from : ring)
    for (int again = 0; again < 2; again++) {
#pragma omp parallel num_threads(threads)
      pass_around(ring, threads);
    }
    check_ring(ring, threads);
  }

  int never = 0;
#pragma omp target map(from : ring)
  {
#pragma omp parallel if (never)
    pass_around(ring, 1);
#pragma omp parallel num_threads(40)
    check_nested();
  }
#pragma omp target parallel num_threads(33)
  check_nested();

  // More shared variables than the team's own stack and argument list hold.
  long sum = 0;
#pragma omp target teams num_teams(2) reduction(+ : sum)
  {
    long big[200], a = 1, b = 2, c = 3, d = 4, e = 5, f = 6, g = 7, h = 8, i = 9, j = 10, k = 11, l = 12, m = 13, n = 14, o = 15, p = 16;
    omp_set_num_threads(2);
#pragma omp parallel for
    for (int x = 0; x < 200; x++) big[x] = x + a + b + c + d + e + f + g + h + i + j + k + l + m + n + o + p;
    for (int x = 0; x < 200; x++) sum += big[x];
  }
  assert(sum == 2 * (199 * 100 + 200 * 136));
}
