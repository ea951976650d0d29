// A context that the program makes current, before or between regions, stays current. Regions on another
// GPU still work, and a GPU that no region uses gets no context.
// ENV: FAKE_CUDA_GPUS=3
#include "driver.h"
#include <omp.h>

int main(void) {
  void *own, *current;
  int value = 0;
  assert(omp_get_num_devices() == 3 && COUNTER("context_retains") == 0);
  assert(!DRIVER(int, "cuDevicePrimaryCtxRetain")(&own, 1));
  for (int round = 0; round < 4; round++) {
    assert(!DRIVER(int, "cuCtxSetCurrent")(round % 2 ? own : NULL));
#pragma omp target map(value) device(0)
    value += 1;
    assert(!DRIVER(int, "cuCtxGetCurrent")(&current) && (round % 2 == 0 || current == own));
  }
  assert(value == 4 && COUNTER("context_retains") == 2);
}
