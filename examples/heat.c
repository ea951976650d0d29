// Heat spreads along a rod: many short kernels over data that stays on the device, which is the kind
// of program that a runtime's overhead slows most. The result is checked against the exact solution.
#include <math.h>
#include <omp.h>
#include <stdio.h>

enum { CELLS = 256, STEPS = 200000 };
static const double RATE = 0.05;

int main(void) {
  static double first[CELLS + 1], second[CELLS + 1];
  double *now = first, *next = second;
  for (int i = 1; i < CELLS; i++)
    now[i] = sin(M_PI * i / CELLS);

  double start = omp_get_wtime();
#pragma omp target data map(tofrom : first, second)
  for (int step = 0; step < STEPS; step++) {
#pragma omp target
    for (int i = 1; i < CELLS; i++)
      next[i] = now[i] + RATE * (now[i - 1] - 2 * now[i] + now[i + 1]);
    double *swap = now;
    now = next, next = swap;
  }
  double seconds = omp_get_wtime() - start;

  double exact = pow(1 - 2 * RATE * (1 - cos(M_PI / CELLS)), STEPS);
  int right = fabs(now[CELLS / 2] - exact) < 1e-9;
  printf("%d kernels in %.0f ms; the middle is at %.6f, which is %s\n", STEPS, 1e3 * seconds, now[CELLS / 2],
         right ? "right" : "WRONG");
  return !right;
}
