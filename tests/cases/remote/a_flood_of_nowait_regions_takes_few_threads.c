// Constructs past a device's share of threads wait their turn, and each runs once.
#include <assert.h>
#include <stdio.h>
#include <unistd.h>

enum { REGIONS = 1000 };

int main(void) {
  int runs[REGIONS] = {0}, threads = 0;
  for (int i = 0; i < REGIONS; i++) {
#pragma omp target map(runs[i : 1]) nowait
    runs[i] += i + 1, usleep(20000);
  }
#pragma omp taskwait
  for (int i = 0; i < REGIONS; i++)
    assert(runs[i] == i + 1);
  char line[256];
  for (FILE *status = fopen("/proc/self/status", "r"); fgets(line, sizeof line, status);)
    sscanf(line, "Threads: %d", &threads);
  assert(threads > 0 && threads < 150);
}
