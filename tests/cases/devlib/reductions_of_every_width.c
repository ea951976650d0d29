// Whole and partial warps, both modes, and more teams than the reduction buffer has records.
// ENV: OUTBOARD_CPU_THREAD_LIMIT=256 KMP_WARNINGS=0
#include <assert.h>
#include <omp.h>

struct range { long low, high; };
#pragma omp declare reduction(widen : struct range : omp_out = (struct range){ \
    omp_in.low < omp_out.low ? omp_in.low : omp_out.low, omp_in.high > omp_out.high ? omp_in.high : omp_out.high}) \
    initializer(omp_priv = {1 << 30, -1})

int main(void) {
  static const int sizes[] = {1, 2, 7, 31, 32, 33, 70, 96};
  for (int s = 0; s < 8; s++) {
    int threads = sizes[s], n = 1000;
    double sum = 1;
    char odd = 0;
    struct range range = {500, 500};
#pragma omp target teams distribute parallel for num_teams(s + 1) thread_limit(threads) \
    reduction(+ : sum) reduction(^ : odd) reduction(widen : range)
    for (int i = 0; i < n; i++) {
      sum += i, odd ^= i == 77;
      range = (struct range){i < range.low ? i : range.low, i > range.high ? i : range.high};
    }
    assert(sum == 499501 && odd == 1 && range.low == 0 && range.high == 999);

    long members = 0;
#pragma omp target map(members)
    {
      omp_set_num_threads(threads);
#pragma omp parallel reduction(+ : members)
      members += 1000 + omp_get_thread_num();
    }
#pragma omp target map(members)
    for (int again = 0; again < 2; again++) {
#pragma omp parallel num_threads(threads) reduction(+ : members)
      members += 1000 + omp_get_thread_num();
    }
    assert(members == 3 * (1000 * threads + threads * (threads - 1) / 2));
  }

  long spmd = 0, generic = 0;
#pragma omp target teams distribute parallel for num_teams(2100) thread_limit(2) reduction(+ : spmd)
  for (int i = 0; i < 5000; i++) spmd += i;
#pragma omp target teams distribute num_teams(1100) thread_limit(2) reduction(+ : generic)
  for (int i = 0; i < 5000; i++) generic += i;
  assert(spmd == 4999 * 2500 && generic == spmd);
}
