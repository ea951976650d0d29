// What recording costs, as ratios within one run. Device 1 is recorded and device 0 is not.
// It writes up to 5 GiB in the current folder, and fails if a ratio is over its target.
#include <omp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

int __tgt_activate_record_replay(long device, long bytes, void *address, _Bool records, _Bool results, long *);

enum { LAUNCHES = 20000, ROUNDS = 300, WORDS = 1 << 27 };
static int missed;

static void report(const char *name, const char *unit, double plain, double recorded, double target) {
  printf("%-28s %8.2f %8.2f %-2s %6.2f (at most %.1f)\n", name, plain, recorded, unit, recorded / plain, target);
  missed |= recorded > plain * target;
}

static void empty(int device, double *unused) {
#pragma omp target device(device)
  ;
}

static void present(int device, double *array) {
#pragma omp target device(device) map(array[0 : 64])
  array[0] += 1;
}

static void launches(const char *name, void (*region)(int, double *)) {
  static double array[64];
  double best[2] = {1e9, 1e9};
  for (int round = 0; round < 2 * ROUNDS; round++) {
    int device = round % 2;
#pragma omp target data device(device) map(array)
    {
      double start = omp_get_wtime();
      for (int i = 0; i < LAUNCHES; i++) region(device, array);
      double time = (omp_get_wtime() - start) / LAUNCHES * 1e9;
      if (time < best[device]) best[device] = time;
    }
  }
  report(name, "ns", best[0], best[1], 1.1);
}

static double seconds_to_copy(const double *data) {
  FILE *file = fopen("original", "wx");
  if (!file || fwrite(data, sizeof *data, WORDS, file) != WORDS || fclose(file) || system("sync")) exit(2);
  double best = 1e9;
  for (int round = 0; round < 3; round++) {
    double start = omp_get_wtime();
    if (system("cp --reflink=never --sparse=never original copy")) exit(2);
    double time = omp_get_wtime() - start;
    if (time < best) best = time;
    if (remove("copy")) exit(2);
  }
  if (system("rm original && sync")) exit(2);
  return best;
}

// A macro, so that each use is a kernel of its own. It changes all the data, which is then stored twice.
#define GIBIBYTE(name, value)                                                        \
  for (long i = 0; i < WORDS; i++) data[i] = value;                                  \
  copying = seconds_to_copy(data);                                                   \
  _Pragma("omp target data device(1) map(to : data[0 : WORDS])")                     \
  for (int launch = 0; launch < 2; launch++) {                                       \
    times[launch] = -omp_get_wtime();                                                \
    _Pragma("omp target teams distribute parallel for device(1)")                    \
    for (long i = 0; i < WORDS; i++) data[i] *= 1.5;                                 \
    times[launch] += omp_get_wtime();                                                \
  }                                                                                  \
  report(name, "s", copying, times[0] - times[1], 3);

int main(void) {
  long unused;
  if (__tgt_activate_record_replay(1, 0, NULL, 1, 1, &unused)) return 2;
  printf("%-28s %8s %8s\n", "", "plain", "recorded");
  launches("empty region, not chosen", empty);
  launches("present array, not chosen", present);
  if (getenv("OUTBOARD_RECORD_LAUNCH")) return missed;

  double *data = malloc(WORDS * sizeof *data), copying, times[2];
  GIBIBYTE("1 GiB of one value", 0.1)
  GIBIBYTE("1 GiB of whole numbers", i)
  GIBIBYTE("1 GiB of a smooth field", 1 / (1 + i * 1e-6))
  GIBIBYTE("1 GiB of random numbers", drand48())
  return missed;
}
