// A device keeps no more idle memory than its limit, gives it up when an allocation would otherwise
// fail, and keeps nothing after a hard pause.
// ENV: OUTBOARD_POOL_LIMIT=600M
#include <assert.h>
#include <omp.h>
#include <stdio.h>
#include <sys/resource.h>

static long mapped_mib(void) {
  long pages = 0;
  FILE *status = fopen("/proc/self/statm", "r");
  assert(fscanf(status, "%ld", &pages) == 1);
  fclose(status);
  return pages / 256;
}

static void use(long mib, int device) {
  void *block = omp_target_alloc(mib << 20, device);
  assert(block);
  omp_target_free(block, device);
}

int main(void) {
  use(1, 0);
  long before = mapped_mib();
  for (long mib = 100; mib < 500; mib += 50)
    use(mib, 0);
  assert(mapped_mib() - before > 400 && mapped_mib() - before <= 610);

  rlim_t room = (before + 700) << 20;
  setrlimit(RLIMIT_AS, &(struct rlimit){room, room});
  use(550, 1);

  assert(omp_target_alloc(100 << 20, 1));
  assert(omp_pause_resource(omp_pause_hard, 1) == 0);
  assert(mapped_mib() - before < 10);
}
