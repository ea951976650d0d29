// A steady state allocates nothing, whatever the size, and a hard pause leaves nothing on the device.
#include "driver.h"
#include <omp.h>
#include <stdlib.h>

static void offload(char *bytes) {
  for (long size = 1; size <= 32 << 20; size *= 32) {
#pragma omp target map(bytes[0 : size])
    bytes[0] += 1;
    omp_target_free(omp_target_alloc(size, 0), 0);
  }
}

int main(void) {
  char *bytes = calloc(1, 32 << 20);
  offload(bytes), offload(bytes);
  long allocations = CALLS("cuMemAlloc") + CALLS("cuMemHostAlloc"), frees = CALLS("cuMemFree");
  offload(bytes);
  assert(allocations > 0 && CALLS("cuMemAlloc") + CALLS("cuMemHostAlloc") == allocations && CALLS("cuMemFree") == frees);

  assert(omp_pause_resource(omp_pause_hard, 0) == 0);
  const char *kinds[] = {"device_allocations", "pinned_allocations", "modules", "streams", "events", "abandoned"};
  for (int i = 0; i < 6; i++)
    assert(COUNTER(kinds[i]) == 0);
  offload(bytes);
  assert(bytes[0] == 24);
}
