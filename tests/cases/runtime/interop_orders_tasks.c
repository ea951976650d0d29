// The directive stands for a task: it follows its dependences, later tasks follow it, and with `nowait`
// the program goes on meanwhile. Callbacks run once, at the next directive.
#include <assert.h>
#include <omp.h>
#include <stdatomic.h>
#include <unistd.h>

#include "interop_calls.h"

static int value;

static void note_value(omp_interop_t object, void *seen) {
  assert(omp_get_interop_int(object, omp_ipr_device_num, 0) == omp_get_default_device());
  *(atomic_int *)seen += value;
}

static void check(int device) {
  omp_interop_t object = omp_interop_none;
  atomic_int may_start = 0, seen = 0, after = 0;
  value = 0;
#pragma omp task depend(out : value) shared(may_start)
  {
    while (!may_start) usleep(100);
    value = 7;
  }
#pragma omp interop init(targetsync : object) device(device) depend(in : value) nowait
  int is_host = device == omp_get_initial_device();
  assert((object == omp_interop_none) == is_host);
  assert(ompx_interop_add_completion_callback(object, note_value, &seen) == (is_host ? omp_irc_other : 0));
  // More than there are helper threads.
  for (int turn = 0; turn < 20; turn++) {
#pragma omp interop use(object) depend(in : value) depend(out : seen) nowait
  }
#pragma omp task depend(in : seen) shared(seen, after)
  after = is_host ? value : seen;
  assert(!seen && !after);
  may_start = 1;
#pragma omp target map(tofrom : value) depend(inout : value) depend(in : after) nowait
  value += 1;
#pragma omp interop destroy(object) depend(in : value) depend(out : seen)
  assert(value == 8 && after >= 7 && seen == (is_host ? 0 : 7) && object == omp_interop_none);
}

int main(void) {
#pragma omp parallel num_threads(2)
#pragma omp single
  {
    check(omp_get_default_device());
    check(omp_get_initial_device());
  }
}
