// Each mistake ends the program with the variable, the line, the device and what to do, once.
// RUN: present FAILS: named\.c:\d+:\d+: device 0 .*'salinity' \(64 bytes.*not on the device\n  Map it
// RUN: update FAILS: 'salinity'.*'present'
// RUN: exit FAILS: 'salinity'.*'present'
// RUN: extends FAILS: 'depth\[2:4\]'.*extends beyond 'depth\[0:4\]'
// RUN: loses FAILS: 'depth'.*extends beyond 'depth\[0:4\]'
// RUN: negative FAILS: 'pointer\[0:minus\]'.*impossible size of -8 bytes
// RUN: huge FAILS: out of memory.*'pointer\[0:huge\]'
// RUN: null FAILS: 'nothing\[0:4\]'.*null pointer
// RUN: device FAILS: named\.c:\d+:\d+: there is no device 99
// RUN: threads FAILS: salinity
// RUN: twice FAILS: omp_target_free: device 0 .*not an allocation
// SAYS: buffered output survives
// NEVER: error:.*error:
#include <omp.h>
#include <stdio.h>
#include <string.h>

#define ASKED(name) (!strcmp(argv[1], name))

int main(int argc, char **argv) {
  double depth[8] = {0}, salinity[8] = {0}, *pointer = salinity, *nothing = NULL;
  long minus = 1 - argc, huge = 1L << 44;
  fputs("buffered output survives\n", fdopen(2, "w"));
#pragma omp target enter data map(to : depth[0 : 4]) if (!ASKED("huge"))
#pragma omp target enter data map(present, to : salinity) if (ASKED("present"))
#pragma omp target update to(present : salinity) if (ASKED("update"))
#pragma omp target exit data map(present, from : salinity) if (ASKED("exit"))
#pragma omp target enter data map(to : depth[2 : 4]) if (ASKED("extends"))
#pragma omp target exit data map(from : depth) if (ASKED("loses"))
#pragma omp target enter data map(to : pointer[0 : minus]) if (ASKED("negative"))
#pragma omp target enter data map(alloc : pointer[0 : huge]) if (ASKED("huge"))
#pragma omp target enter data map(to : nothing[0 : 4]) if (ASKED("null"))
#pragma omp target enter data map(to : salinity) device(99) if (ASKED("device"))
#pragma omp parallel num_threads(8)
  {
#pragma omp target enter data map(present, to : salinity) if (ASKED("threads"))
  }
  if (ASKED("twice")) {
    void *block = omp_target_alloc(8, 0);
    omp_target_free(block, 0);
    omp_target_free(block, 0);
  }
}
