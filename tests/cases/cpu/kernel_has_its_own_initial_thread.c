// A kernel launched from a host team sees none of that team: it is thread 0 of 1 at level 0, its
// loops cover every iteration, its tasks end with it, and it can fork a team of its own.
#include <assert.h>
#include <omp.h>

static void add_one(int *values) {
#pragma omp for
  for (int i = 0; i < 64; i++)
    values[i] += 1;
}

static void launch(void) {
  int values[64] = {0}, right = 0, done = 0, team = 0, inner = 0;
#pragma omp target map(tofrom : values, right, done, team, inner) nowait
  {
    right = omp_get_thread_num() == 0 && omp_get_num_threads() == 1 && !omp_in_parallel() &&
            omp_get_level() == 0 && omp_get_active_level() == 0;
    add_one(values);
#pragma omp task shared(done)
    done = 1;
#pragma omp parallel num_threads(3) reduction(+ : team, inner)
    {
      team += 1;
      inner += omp_get_level() == 1 && omp_in_parallel();
    }
  }
#pragma omp taskwait
#pragma omp target teams distribute parallel for map(tofrom : values)
  for (int i = 0; i < 64; i++)
    values[i] += 1;
#pragma omp target teams distribute parallel for num_teams(2) map(tofrom : values)
  for (int i = 0; i < 64; i++)
    values[i] += 1;
  assert(right && done && team == 3 && inner == 3);
  for (int i = 0; i < 64; i++)
    assert(values[i] == 3);
}

int main(void) {
#pragma omp parallel num_threads(2)
#pragma omp target parallel num_threads(3)
  assert(omp_get_team_size(0) == 1 && omp_get_team_size(1) == 3 && omp_get_team_size(2) == -1 &&
         omp_get_ancestor_thread_num(1) == omp_get_thread_num());
  launch();
#pragma omp parallel num_threads(4)
  {
    int own = omp_get_thread_num(), seen = -1;
#pragma omp target map(from : seen)
    seen = omp_get_thread_num();
    launch();
    assert(seen == 0 && omp_get_thread_num() == own && omp_get_level() == 1);
  }
}
