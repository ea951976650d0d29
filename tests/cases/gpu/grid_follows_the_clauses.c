// Clauses, limits and dynamic shared memory reach the kernel, and a bare kernel gets its exact grid.
// FLAGS: -fopenmp-extensions
// ENV: OMP_NUM_TEAMS=6 LIBOMPTARGET_HEAP_SIZE=16M LIBOMPTARGET_STACK_SIZE=4K
#include <assert.h>
#include <omp.h>

int main(void) {
  int teams = 0, threads = 0, last = 0, bare = 0;
#pragma omp target teams distribute parallel for map(teams)
  for (int i = 0; i < 1000; i++)
    if (i == 0) teams = omp_get_num_teams();
#pragma omp target parallel num_threads(32768) map(threads)
  if (omp_get_thread_num() == 0) threads = omp_get_num_threads();
#pragma omp target teams num_teams(1) ompx_dyn_cgroup_mem(60000) map(last)
  {
    volatile char *shared = llvm_omp_target_dynamic_shared_alloc();
    shared[59999] = 9;
    last = shared[59999];
  }
#pragma omp target teams ompx_bare num_teams(7) thread_limit(33) map(bare)
  __atomic_fetch_add(&bare, 1, __ATOMIC_RELAXED);
  assert(teams == 6 && threads >= 128 && threads <= 1024 && last == 9 && bare == 7 * 33);
}
