// A time-stepping loop, and kernels that misbehave. The argument picks what runs.
#include <assert.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

__attribute__((weak)) int __tgt_activate_record_replay(long, long, void *, _Bool, _Bool, long *);

enum { N = 2000 };
static double field[N];

static void advance(int step) {
#pragma omp target teams distribute parallel for
  for (int i = 0; i < N; i++) field[i] += 1.0 / (1 + i + step);
}

static void reduce(void) {
  double total = 0;
#pragma omp target teams distribute parallel for reduction(+ : total)
  for (int i = 0; i < N; i++) total += field[i];
  printf("%.6f\n", total);
}

// Its result depends on the geometry.
static void count(void) {
  int teams = 0;
#pragma omp target teams distribute num_teams(1) thread_limit(1) map(tofrom : teams)
  for (int i = 0; i < 64; i++)
    if (i == 0) teams = omp_get_num_teams();
}

// Other threads work on the rest of the array meanwhile.
static void slices(void) {
#pragma omp parallel num_threads(4)
  for (int round = 0, first = omp_get_thread_num() * N / 4; round < 50; round++)
#pragma omp target
    for (int i = first; i < first + N / 4; i++) field[i] += 1;
}

static void crash(int *nowhere) {
#pragma omp target is_device_ptr(nowhere)
  *nowhere = 1;
}

static void noise(void) {
  static int values[1 << 20], same[1 << 20];
  for (int i = 0; i < 1 << 20; i++) values[i] = same[i] = rand();
#pragma omp target map(to : values, same)
  values[0] = same[1];
}

int main(int words, char **word) {
  const char *mode = words > 1 ? word[1] : "";
#pragma omp target enter data map(to : field)
  for (int step = 0; step < 3; step++) {
    long offset;
    if (step == 1 && strstr(mode, "activate"))
      assert(!__tgt_activate_record_replay(0, 1 << 30, 0, 1, !strstr(mode, "bare"), &offset));
    advance(step);
  }
  if (strstr(mode, "reduce")) reduce();
  if (strstr(mode, "count")) count();
  if (strstr(mode, "slices")) slices();
  if (strstr(mode, "noise")) noise();
  if (strstr(mode, "crash")) crash((int *)16);
  return strstr(mode, "fail") ? 7 : 0;
}
