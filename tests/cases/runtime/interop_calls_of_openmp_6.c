// The calls that OpenMP 6.0 compilers emit: preferences, implicit objects, and progress at task waits.
// What is left at exit is flushed.
// SAYS: flushed at exit
#include <assert.h>
#include <omp.h>
#include <stdio.h>
#include <string.h>

#include "interop_calls.h"

static void count(omp_interop_t object, void *calls) { ++*(int *)calls; }
static void say(omp_interop_t object, void *text) { fputs(text, stderr); }

int main(void) {
  int code, calls = 0, value = 0;
  struct call explicit = {0, 0, 0}, implicit = {0, IMPLICIT, 0}, other_thread = {0, IMPLICIT, 1};
  struct preference wanted[] = {{omp_ifr_sycl}, {omp_ifr_cuda_driver}, {omp_ifr_cuda}};

  omp_interop_t plain = __tgt_interop_get(0, TARGET, -1, 1, wanted, &explicit, 0);
  omp_interop_t preferred = __tgt_interop_get(0, TARGETSYNC, -1, 3, wanted, &explicit, 0);
  assert(!omp_get_interop_ptr(plain, omp_ipr_targetsync, &code) && code == omp_irc_no_value);
  if (!strcmp(omp_get_interop_str(plain, omp_ipr_vendor_name, 0), "nvidia")) {
    assert(omp_get_interop_int(plain, omp_ipr_fr_id, 0) == omp_ifr_cuda);
    assert(!strcmp(omp_get_interop_str(preferred, omp_ipr_fr_name, 0), "cuda_driver"));
    assert(!strcmp(omp_get_interop_type_desc(preferred, omp_ipr_targetsync), "CUstream"));
  }

  // The dependence is in the second list.
#pragma omp target map(tofrom : value) depend(out : value) nowait
  value = 3;
  struct dependence on_value = {&value, sizeof value, 1};
  assert(__tgt_interop_use60(0, preferred, &explicit, &(struct dependences){{0, 1}, {0, &on_value}}) == 0);
  assert(value == 3);
  assert(!__tgt_interop_release(0, plain, &explicit, 0) && __tgt_interop_release(0, 0, &explicit, 0));

  omp_interop_t own = __tgt_interop_get(0, TARGETSYNC, 0, 0, 0, &implicit, 0);
  assert(own != preferred && own != __tgt_interop_get(0, TARGETSYNC, 0, 0, 0, &other_thread, 0));
  assert(omp_get_num_devices() < 2 || own != __tgt_interop_get(0, TARGETSYNC, 1, 0, 0, &implicit, 0));
  __tgt_interop_release(0, own, &implicit, 0);
  assert(own == __tgt_interop_get(0, TARGETSYNC, 0, 0, 0, &implicit, 0));

  ompx_interop_add_completion_callback(own, count, &calls);
  __tgt_target_sync(0, 1, 0, 0);
  assert(calls == 0);
  __tgt_target_sync(0, 0, 0, 0);
  __tgt_target_sync(0, 0, 0, 0);
  assert(calls == 1);
  ompx_interop_add_completion_callback(own, count, &calls);
  __tgt_interop_use60(0, own, &(struct call){0, IMPLICIT | NOWAIT, 0}, 0);
#pragma omp taskwait
  assert(calls == 2);
  ompx_interop_add_completion_callback(preferred, say, "flushed at exit\n");
}
