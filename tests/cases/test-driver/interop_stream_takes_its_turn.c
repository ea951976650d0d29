// Foreign work starts after the directive's dependences and ends before its dependants, while the host
// goes on. A free in between must not wait for the held stream, and nothing is left behind.
// ENV: FAKE_CUDA_FREE_WAITS=1 FAKE_CUDA_PATIENCE_MS=1 LIBOMPTARGET_MEMORY_MANAGER_THRESHOLD=0
#include <omp.h>
#include <stdatomic.h>
#include <unistd.h>

#include "driver.h"

static atomic_int may_start, may_end, has_ended;
static int value;

static void foreign(void *unused) {
  assert(value == 1);
  while (!may_end) usleep(100);
  has_ended = 1;
}

int main(void) {
  omp_interop_t object = omp_interop_none;
#pragma omp parallel num_threads(2)
#pragma omp single
  {
#pragma omp task depend(out : value)
    {
      while (!may_start) usleep(100);
#pragma omp target map(tofrom : value) device(1)
      value = 1;
    }
#pragma omp interop init(target, targetsync : object) device(1) depend(in : value) nowait
    void *stream = omp_get_interop_ptr(object, omp_ipr_targetsync, 0);
    assert(omp_get_interop_int(object, omp_ipr_device, 0) == 1 && stream);
    assert(!DRIVER(int, "cuCtxPushCurrent_v2")(omp_get_interop_ptr(object, omp_ipr_device_context, 0)));
    assert(!DRIVER(int, "cuLaunchHostFunc")(stream, foreign, 0));
#pragma omp interop destroy(object) depend(out : has_ended) nowait
#pragma omp task depend(in : has_ended)
    assert(has_ended);
    usleep(20000);
    may_start = 1;
    usleep(20000);
    may_end = 1;
  }
  omp_pause_resource(omp_pause_hard, 1);
  assert(has_ended && !COUNTER("streams") && !COUNTER("events") && !COUNTER("pinned_allocations"));
}
