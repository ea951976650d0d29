// A device's copy of a global is destroyed once: at a hard pause, after which it is constructed
// afresh, and at exit, after the host's destructors have had their chance to offload.
// SAYS: ^device ends at 6\nhost ends at 7\ndevice ends at 7\n$
#include <cassert>
#include <cstdio>
#include <omp.h>

#pragma omp begin declare target
struct Counter {
  int value = 5;
  ~Counter() {
    if (!omp_is_initial_device())
      dprintf(2, "device ends at %d\n", value);
  }
} counter;
#pragma omp end declare target

static int next() {
  int value;
#pragma omp target map(from : value)
  value = ++counter.value;
  return value;
}

struct Last {
  ~Last() { dprintf(2, "host ends at %d\n", next()); }
} last;

int main() {
  assert(next() == 6);
  assert(omp_pause_resource(omp_pause_hard, omp_get_default_device()) == 0);
  assert(next() == 6);
}
