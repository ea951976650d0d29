// A cooperative launch gets no more teams than can run at once. clang 19 has no clause for one, so the
// program sets the flag on its way to the runtime.
#define _GNU_SOURCE
#include "driver.h"
#include <omp.h>

struct Launch { int version, count; void *arrays[6]; unsigned long trips, flags; };

int __tgt_target_kernel(void *location, long device, int teams, int threads, void *token, struct Launch *launch) {
  launch->flags |= 0x10;
  __typeof__(&__tgt_target_kernel) runtime = dlsym(RTLD_NEXT, "__tgt_target_kernel");
  return runtime(location, device, teams, threads, token, launch);
}

int main(void) {
  int teams = 0;
#pragma omp target teams distribute parallel for num_teams(100000) thread_limit(128) map(teams)
  for (int i = 0; i < 1; i++)
    teams = omp_get_num_teams();
  assert(teams >= 132 && teams <= 132 * 16 && CALLS("cuLaunchCooperativeKernel") == 1);
}
