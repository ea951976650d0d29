// Prints the size of the heap from which LLVM 19's `malloc` takes memory on an AMD GPU, after using its last byte.
#include <stdio.h>

#pragma omp begin declare target device_type(nohost)
extern struct { char *start; size_t bytes; } __omp_rtl_device_memory_pool;
#pragma omp end declare target

int main(void) {
  size_t bytes = 0;
#pragma omp target map(bytes)
  {
    bytes = 0;
#if defined __AMDGPU__ || defined __NVPTX__
    bytes = __omp_rtl_device_memory_pool.bytes;
    __omp_rtl_device_memory_pool.start[bytes - 1] = 1;
#endif
  }
  printf("%zu\n", bytes);
}
