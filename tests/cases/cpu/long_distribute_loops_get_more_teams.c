// From its second launch, a long `distribute` loop has a team for each thread, unless it is a parallel loop too.
// ENV: OMP_NUM_THREADS=3
#include <omp.h>
#include <stdio.h>
#include <unistd.h>

enum { N = 40 };
#define EXPECT(holds) \
  if (!(holds)) return printf("launch %d: %s\n", launch, #holds)

int main(void) {
  for (int launch = 0; launch < 3; launch++) {
    int teams = 0, threads = 0, sum = 0, last = 0, seen = 0, level = 0;
#pragma omp target teams distribute reduction(+ : sum) reduction(| : seen, level) lastprivate(last, teams) map(last, teams)
    for (int i = 0; i < N; i++) {
      usleep(10);
      sum += i, last = i, teams = omp_get_num_teams(), seen |= 1 << omp_get_team_num();
      level |= omp_get_level() | omp_get_thread_num() | omp_in_parallel();
    }
    EXPECT(teams == (launch ? 3 : 1) && seen == (1 << teams) - 1);
    EXPECT(sum == N * (N - 1) / 2 && last == N - 1 && level == 0);

    sum = 0;
#pragma omp target teams distribute reduction(+ : sum) reduction(max : teams)
    for (int i = 0; i < N; i++) {
#pragma omp parallel for reduction(+ : sum)
      for (int j = 0; j < N; j++) sum += usleep(1) + 1;
      teams = omp_get_num_teams();
    }
    EXPECT(sum == N * N && teams == (launch ? 3 : 1));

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
