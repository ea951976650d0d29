// A kernel that faults, or that cannot have its shared memory, is named with its source line.
// FLAGS: -fopenmp-extensions
// RUN: fault FAILS: kernel\.c:12:1: device 0 \((cuda|hsa)\): kernel __omp_offloading_\w+_main_l12 failed: .*(CUDA_ERROR_ILLEGAL_ADDRESS|memory fault at)
// RUN: shared FAILS: kernel\.c:15:1: .*main_l15 asks for 1000000 bytes of dynamic shared memory
// ENV: FAKE_HSA_QUIET=1 FAKE_CUDA_QUIET=1
#include <string.h>

int main(int argc, char **argv) {
  int value = 0, *wild = (int *)64;

  if (!strcmp(argv[1], "fault")) {
#pragma omp target map(value)
    value = *wild;
  }
#pragma omp target teams ompx_dyn_cgroup_mem(1000000) map(value)
  value = 1;
}
