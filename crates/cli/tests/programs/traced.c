// Offloads in the way that its first argument names, as often as its second says.
#include <omp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static double pressure[100];

static void step(void) {
#pragma omp target teams distribute parallel for num_teams(2) thread_limit(32) map(tofrom : pressure)
  for (int i = 0; i < 100; i++) pressure[i]++;
}

static void light_step(void) {
  int count[4] = {0};
#pragma omp target map(tofrom : count)
  count[0]++;
}

int main(int argc, char **argv) {
  int rounds = argc > 2 ? atoi(argv[2]) : 1;
#define WANTS(way) !strcmp(argv[1], way)
  if (WANTS("steps")) {
    while (rounds--) step();
    void *block = omp_target_alloc(800, 0);
    omp_target_memcpy(block, pressure, 800, 0, 0, 0, omp_get_initial_device());
    return 0;
  }
#pragma omp parallel for num_threads(3) if (WANTS("threads"))
  for (int i = 0; i < rounds; i++) light_step();
  if (WANTS("fork")) {
    if (!fork()) light_step(), exit(0);
    wait(NULL);
  }
  if (WANTS("fault")) {
#pragma omp target
    *(volatile int *)8 = 0;
  }
  if (WANTS("error")) {
#pragma omp target map(present, to : pressure)
    pressure[0]++;
  }
  if (WANTS("kill")) sleep(1), raise(SIGKILL);
  if (WANTS("term")) kill(getppid(), SIGTERM), sleep(20);
  return WANTS("fail") ? 7 : 0;
}
