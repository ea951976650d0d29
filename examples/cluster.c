// Heat spreads along a rod that is cut into one slab for each device. The slabs step at the same time, and
// their edges go straight from device to device. The result is checked against the exact solution.
//
//   mpirun -n 1 outboard run --remote -- ./cluster : -n 4 outboard serve
#include <math.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

enum { SLAB = 512, STEPS = 100, WAVES = 16 };
static const double RATE = 0.25;

// A slab has a copy of each neighbour's nearest cell before and after its own. The rod is a ring.
static void pass_edge(double **slabs, int to, int to_cell, int from, int from_cell) {
  size_t cell = sizeof(double);
  if (omp_target_memcpy(slabs[to], slabs[from], cell, to_cell * cell, from_cell * cell, to, from))
    exit(1);
}

int main(void) {
  int devices = omp_get_num_devices(), cells = devices * SLAB;
  if (devices == 0)
    return puts("there is no device"), 1;
  double angle = 2 * M_PI * WAVES / SLAB + 2 * M_PI / cells;
  double **now = malloc(devices * sizeof *now), **next = malloc(devices * sizeof *next);
  double *rod = malloc(cells * sizeof *rod);
  for (int i = 0; i < cells; i++)
    rod[i] = sin(angle * i);
  for (int d = 0; d < devices; d++) {
    now[d] = omp_target_alloc((SLAB + 2) * sizeof(double), d);
    next[d] = omp_target_alloc((SLAB + 2) * sizeof(double), d);
    double *slab = now[d], *part = rod + d * SLAB;
#pragma omp target teams loop device(d) is_device_ptr(slab) map(to : part[:SLAB])
    for (int i = 0; i < SLAB; i++)
      slab[i + 1] = part[i];
  }

  for (int step = 0; step < STEPS; step++) {
    for (int d = 0; d < devices; d++) {
      pass_edge(now, d, 0, (d + devices - 1) % devices, SLAB);
      pass_edge(now, d, SLAB + 1, (d + 1) % devices, 1);
    }
    for (int d = 0; d < devices; d++) {
      double *from = now[d], *to = next[d];
#pragma omp target device(d) is_device_ptr(from, to) nowait
      for (int i = 1; i <= SLAB; i++)
        to[i] = from[i] + RATE * (from[i - 1] - 2 * from[i] + from[i + 1]);
    }
#pragma omp taskwait
    double **swap = now;
    now = next, next = swap;
  }

  double error = 0, decay = pow(1 - 2 * RATE * (1 - cos(angle)), STEPS);
  for (int d = 0; d < devices; d++) {
    double *slab = now[d], *part = rod + d * SLAB;
#pragma omp target teams loop device(d) is_device_ptr(slab) map(from : part[:SLAB])
    for (int i = 0; i < SLAB; i++)
      part[i] = slab[i + 1];
  }
  for (int i = 0; i < cells; i++)
    error = fmax(error, fabs(rod[i] / decay - sin(angle * i)));
  printf("%d steps on %d devices; the error is %.1e, which is %s\n", STEPS, devices, error,
         error < 1e-6 ? "right" : "WRONG");
  return !(error < 1e-6);
}
