// All teams of a cooperative launch are resident at once. No clause asks for one, so the program sets the flag.
#define _GNU_SOURCE
#include "driver.h"

int __tgt_target_kernel(void *location, long device, int teams, int threads, void *token, long *arguments) {
  enum { FLAGS = 8, COOPERATIVE = 0x10 };
  arguments[FLAGS] |= COOPERATIVE;
  return ((__typeof__(&__tgt_target_kernel))dlsym(RTLD_NEXT, __func__))(location, device, teams, threads, token, arguments);
}

int main(void) {
  int arrived = 0;
#pragma omp target teams num_teams(100000) thread_limit(256) map(arrived)
  {
    __atomic_fetch_add(&arrived, 1, __ATOMIC_RELAXED);
    while (*(volatile int *)&arrived < omp_get_num_teams()) {}
  }
  assert(arrived >= 104 && arrived <= 104 * 8);
}
