// A tide model with the usual mistakes in its map clauses. Try `outboard profile --html run.html -- ./a.out`.
#include <stdio.h>

enum { CELLS = 1 << 20, STEPS = 6 };
static double depth[CELLS], level[CELLS], flux[CELLS];

static void step(void) {
#pragma omp target teams distribute parallel for map(to : depth, level) map(from : flux)
  for (int i = 0; i < CELLS; i++) flux[i] = i ? depth[i] * (level[i - 1] - level[i]) : 0;

#pragma omp target teams distribute parallel for map(to : flux) map(tofrom : level)
  for (int i = 1; i < CELLS - 1; i++) level[i] += 0.01 * (flux[i] - flux[i + 1]);
}

int main(void) {
  for (int i = 0; i < CELLS; i++) depth[i] = 10 + i % 7, level[i] = i % 100 < 50;
  for (int s = 0; s < STEPS; s++) step();
  printf("The level at the step is %.3f\n", level[50]);
}
