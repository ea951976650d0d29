// Equal bytes are sent again because kernels have changed the device's copy: a reset, and a restart.
// NEVER: duplicate transfer|round trip|repeated allocation|unused allocation|unused transfer
// SAYS: No waste was found
#include <string.h>
enum { N = 1 << 10, STEPS = 8 };
static int histogram[N], state[N];

int main(void) {
  int total = 0;
#pragma omp target data map(alloc : histogram)
  for (int step = 0; step < STEPS; step++) {
    memset(histogram, 0, sizeof histogram);
#pragma omp target update to(histogram)
#pragma omp target
    histogram[step]++;
#pragma omp target update from(histogram)
    total += histogram[step];
  }
#pragma omp target data map(tofrom : state)
  {
#pragma omp target
    state[0] = 1;
#pragma omp target update from(state)
#pragma omp target
    state[0] = -1;
#pragma omp target update to(state)
#pragma omp target
    state[0]++;
  }
  return total != STEPS || state[0] != 2;
}
