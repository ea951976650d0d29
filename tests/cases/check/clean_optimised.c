// An optimiser loads more than a program reads: padding, neighbours in a vector, and the rest of a bit-field.
// FLAGS: -O3 -march=native
// NEVER: error
#include <assert.h>
#include <stdlib.h>
#include <string.h>

enum { N = 1003 };
struct padded { char tag; double weight; short rank; };
struct bits { unsigned low : 3, middle : 9, high : 1; };
struct pair { float x, y; };

static void padding(void) {
  struct padded *made = malloc(N * sizeof *made), *copied = malloc(N * sizeof *copied);
#pragma omp target map(alloc : made[:N]) map(from : copied[:N])
  {
    for (int i = 0; i < N; i++) made[i].tag = 1, made[i].weight = i, made[i].rank = 2;
#pragma omp parallel for
    for (int i = 0; i < N; i++) copied[i] = made[N - 1 - i];
  }
  memcpy(made, copied, N * sizeof *made);
  for (int i = 0; i < N; i++) assert(made[i].weight == N - 1 - i && copied[i].rank == 2);
}

static void bit_fields(void) {
  struct bits *flags = malloc(N * sizeof *flags);
#pragma omp target map(from : flags[:N])
  for (int i = 0; i < N; i++) flags[i].middle = i % 500, flags[i].high = 1;
  for (int i = 0; i < N; i++) assert(flags[i].middle == i % 500);
}

static void one_member_of_each(int n) {
  struct pair *points = calloc(n, sizeof *points);
  float *twice = malloc(n * sizeof *twice);
#pragma omp target data map(alloc : points[:n])
  {
#pragma omp target
    for (int i = 0; i < n; i++) points[i].x = i;
    for (int i = 0; i < n; i++) points[i].y = 7;
#pragma omp target map(from : twice[:n])
    for (int i = 0; i < n; i++) twice[i] = 2 * points[i].x;
  }
  for (int i = 0; i < n; i++) twice[i] += points[i].y;
  for (int i = 0; i < n; i++) assert(twice[i] == 2 * i + 7);
}

static void masks_and_indices(int n) {
  int *order = malloc(n * sizeof *order), *some = malloc(n * sizeof *some), *all = malloc(n * sizeof *all);
  long total = 0;
  for (int i = 0; i < n; i++) order[i] = n - 1 - i;
#pragma omp target map(to : order[:n]) map(alloc : some[:n]) map(from : all[:n]) map(tofrom : total)
  {
#pragma omp simd
    for (int i = 0; i < n; i++)
      if (order[i] % 3 == 0) some[i] = 1;
#pragma omp simd
    for (int i = 0; i < n; i++) all[order[i]] = i;
#pragma omp simd reduction(+ : total)
    for (int i = 0; i < n; i++)
      if (order[i] % 3 == 0) total += some[i];
  }
  assert(total == (n + 2) / 3);
  for (int i = 0; i < n; i++) assert(all[i] == n - 1 - i);
}

int main(int argc, char **argv) {
  padding();
  bit_fields();
  one_member_of_each(N + argc);
  masks_and_indices(N + argc);
}
