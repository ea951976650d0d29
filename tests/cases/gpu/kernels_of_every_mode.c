// Regions that use most of LLVM's device runtime and libdevice. Each checks its own answer.
#include <assert.h>
#include <math.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

#pragma omp declare target
static int increment(int x) { return x + 1; }
static int twice(int x) { return 2 * x; }
int (*steps[2])(int) = {increment, twice};
static int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

enum { FUNCTIONS = 24 };
#define EVALUATE(suffix, x, to) do { \
    double all[FUNCTIONS] = { \
        sin##suffix(x), cos##suffix(x * 1e6f), tan##suffix(x), exp##suffix(x), log##suffix(x), \
        pow##suffix(x, 2.5f), sqrt##suffix(x), cbrt##suffix(x), atan2##suffix(x, 2), asin##suffix(x / 9), \
        sinh##suffix(x), tanh##suffix(x), erf##suffix(x), tgamma##suffix(x), log1p##suffix(x), \
        expm1##suffix(x), fmod##suffix(x * 50, 7), hypot##suffix(x, 3), round##suffix(x), floor##suffix(-x), \
        exp2##suffix(x), log10##suffix(x), ldexp##suffix(x, 5), remainder##suffix(x, 0.3f)}; \
    for (int f = 0; f < FUNCTIONS; f++) (to)[f] = all[f]; \
  } while (0)
static void evaluate(int i, double *doubles, double *floats) {
  double x = 0.125 + i * 0.25;
  float y = x;
  EVALUATE(, x, doubles);
  EVALUATE(f, y, floats);
}
#pragma omp end declare target

static void math_agrees_with_the_host(void) {
  enum { N = 33 };
  double got[N][2][FUNCTIONS], due[2][FUNCTIONS];
#pragma omp target parallel for map(from : got)
  for (int i = 0; i < N; i++) evaluate(i, got[i][0], got[i][1]);
  for (int i = 0; i < N; i++) {
    evaluate(i, due[0], due[1]);
    for (int f = 0; f < FUNCTIONS; f++) {
      assert(fabs(got[i][0][f] - due[0][f]) <= 1e-14 * fabs(due[0][f]));
      assert(fabs(got[i][1][f] - due[1][f]) <= 2e-6 * fabs(due[1][f]));
    }
  }
}

static void teams_reduce_with_a_dynamic_schedule(void) {
  long sum = 0;
#pragma omp target teams distribute parallel for reduction(+ : sum) schedule(dynamic) num_teams(5)
  for (int i = 0; i < 1000; i++) sum += steps[i % 2](i);
  assert(sum == 250000 + 500000);
}

static void a_main_thread_wakes_its_workers(void) {
  int threads = 0, total = 0, recursed = 0;
#pragma omp target map(threads, total, recursed)
  {
    int *count = malloc(sizeof *count);
    *count = 0;
    recursed = fibonacci(10 + total);
#pragma omp parallel
    {
#pragma omp atomic
      ++*count;
#pragma omp barrier
#pragma omp single
      threads = omp_get_num_threads();
    }
    total = *count;
    free(count);
  }
  assert(threads > 1 && total == threads && recursed == 55);
}

int main(void) {
  math_agrees_with_the_host();
  teams_reduce_with_a_dynamic_schedule();
  a_main_thread_wakes_its_workers();
#pragma omp target
  printf("%s %d %5.2f %lx%%\n", "device", omp_is_initial_device(), 2.5, 1L << 40);
}
