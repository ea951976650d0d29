// Signals, queues, arguments and memory are made once, and a hard pause gives them all back.
#include "driver.h"

static long made(void) {
  return CALLS("hsa_amd_memory_pool_allocate") + CALLS("hsa_signal_create") + CALLS("hsa_queue_create");
}

int main(void) {
  char *bytes = calloc(1, 4 << 20);
  long when_warm = 0;
  for (int round = 0; round < 4; round++) {
    when_warm = made();
    for (long size = 4; size <= 4 << 20; size *= 32) {
#pragma omp target map(bytes[0 : size])
      bytes[size - 1] += 1;
    }
    if (round != 2) continue;
    assert(made() == when_warm && omp_pause_resource(omp_pause_hard, 0) == 0);
    assert(COUNTER("device_allocations") + COUNTER("pinned_allocations") + COUNTER("locks") == 0);
    assert(COUNTER("executables") + COUNTER("readers") + COUNTER("queues") + COUNTER("signals") == 0);
  }
  assert(bytes[3] == 4 && bytes[(4 << 20) - 1] == 4);
}
