// A loop that proves short may run without its team. One with a reduction or a number of threads never does.
// ENV: OMP_NUM_THREADS=2
#include <omp.h>
#include <stdio.h>

enum { LAUNCHES = 2000, N = 8 };

static int launch_many(int (*counts)[N]) {
  int wrong = 0;
  for (int launch = 0; launch < LAUNCHES; launch++) {
    int *hits = *counts, trips = 1 + launch % N, last = -1;
#pragma omp target teams distribute parallel for map(hits[:N], last) lastprivate(last)
    for (int i = 0; i < trips; i++) hits[last = i] += omp_get_thread_num() < omp_get_num_threads();
    wrong |= last != trips - 1;
  }
  for (int i = 0; i < N; i++) wrong |= (*counts)[i] != LAUNCHES / N * (N - i);
  return wrong;
}

int main(void) {
  int wrong = launch_many(&(int[N]){0});
#pragma omp parallel reduction(| : wrong)
  wrong = launch_many(&(int[N]){0});
  if (wrong) return puts("an iteration was lost or repeated");

  for (int launch = 0; launch < LAUNCHES / 10; launch++) {
    int reducing = 0, asking = 0;
#pragma omp target teams distribute parallel for reduction(max : reducing)
    for (int i = 0; i < N; i++) reducing = omp_get_num_threads();
#pragma omp target teams distribute parallel for num_threads(2) map(asking) lastprivate(asking)
    for (int i = 0; i < N; i++) asking = omp_get_num_threads();
    if (reducing != 2 || asking != 2) return printf("launch %d had %d and %d threads\n", launch, reducing, asking);
  }
  return 0;
}
