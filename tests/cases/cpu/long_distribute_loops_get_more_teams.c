// From its second launch, a long `distribute` loop has a team for each thread, unless it is a parallel loop too,
// or has a reduction.
// ENV: OMP_NUM_THREADS=3
#include <omp.h>
#include <stdio.h>
#include <unistd.h>

enum { N = 40 };
#define EXPECT(holds) \
  if (!(holds)) return printf("launch %d: %s\n", launch, #holds)

int main(void) {
  for (int launch = 0; launch < 3; launch++) {
    int teams = 0, threads = 0, sum = 0, last = 0, seen = 0, level = 0, hits[N] = {0};
#pragma omp target teams distribute lastprivate(last, teams) map(last, teams, seen, level)
    for (int i = 0; i < N; i++) {
      last = i + usleep(10), teams = omp_get_num_teams(), hits[i]++;
#pragma omp atomic
      seen |= 1 << omp_get_team_num();
#pragma omp atomic
      level |= omp_get_level() | omp_get_thread_num() | omp_in_parallel();
    }
    EXPECT(teams == (launch ? 3 : 1) && seen == (1 << teams) - 1 && last == N - 1 && level == 0);

#pragma omp target teams distribute lastprivate(teams) map(teams)
    for (int i = 0; i < N; i++) {
      // Only the later launches have a reduction.
      int total = 0;
      if (launch) {
#pragma omp parallel for reduction(+ : total)
        for (int j = 0; j < N; j++) total += usleep(1) + 1;
      } else {
#pragma omp parallel for
        for (int j = 0; j < N; j++) __atomic_add_fetch(&total, usleep(1) + 1, __ATOMIC_RELAXED);
      }
      hits[i] += total, teams = omp_get_num_teams();
    }
    for (int i = 0; i < N; i++) EXPECT(hits[i] == N + 1 && teams == (launch ? 3 : 1));

    // Its rounding would depend on timing.
#pragma omp target teams distribute reduction(+ : sum)
    for (int i = 0; i < N; i++) sum += usleep(10) + omp_get_num_teams();
    EXPECT(sum == N);

    // A loop that asks for threads keeps them, but gets no more than it could use.
#pragma omp target teams distribute map(threads)
    for (int i = 0; i < N; i++) {
#pragma omp parallel num_threads(1024)
#pragma omp master
      threads = usleep(10) + (omp_get_num_threads() <= omp_get_thread_limit() ? omp_get_num_threads() : 0);
    }
    EXPECT(threads == (omp_get_num_procs() > 3 ? omp_get_num_procs() : 3));

#pragma omp target teams distribute parallel for lastprivate(teams, threads) map(teams, threads)
    for (int i = 0; i < N; i++) teams = usleep(10) + omp_get_num_teams(), threads = omp_get_num_threads();
    EXPECT(teams == 1 && threads == 3);
  }
  return 0;
}
