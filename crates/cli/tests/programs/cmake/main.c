#include <outboard.h>
#include <stdio.h>

int main(void) {
  int *shared = llvm_omp_target_alloc_shared(sizeof *shared, 0);
#pragma omp target is_device_ptr(shared)
  *shared = omp_is_initial_device();
  printf("%s %d\n", outboard_version ? outboard_version() : "LLVM", *shared);
}
