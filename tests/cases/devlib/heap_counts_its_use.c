// ENV: LIBOMPTARGET_DEVICE_RTL_DEBUG=8
// SAYS: heap of device 0 \(\w+\), 536870912 bytes\s+3 allocations, 2 frees, 0 failures
// SAYS: 300004106 in all, 10 at least, 100001368 on average, 300000000 at most
// SAYS: 4096 at the end
#include <assert.h>
#include <stdlib.h>

static void *volatile kept[3];
#pragma omp declare target(kept)

int main(void) {
#pragma omp target
  {
    kept[0] = malloc(10), kept[1] = malloc(300000000), kept[2] = malloc(4096);
    assert(kept[0] && kept[1] && kept[2]);
    free(kept[0]), free(kept[1]);
  }
}
