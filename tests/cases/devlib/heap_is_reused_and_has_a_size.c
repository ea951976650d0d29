// ENV: LIBOMPTARGET_HEAP_SIZE=1M LIBOMPTARGET_DEVICE_RTL_DEBUG=8
// SAYS: asked for 2000000 bytes.*heap of 1048576 bytes.*LIBOMPTARGET_HEAP_SIZE
// RUN: ends
// RUN: twice FAILS: freed 0x[0-9a-f]+, which is not a live block
#include <assert.h>
#include <omp.h>
#include <stdint.h>
#include <stdlib.h>

// It is read back, so that the compiler cannot drop an allocation.
static char *volatile kept[64];
#pragma omp declare target(kept)

int main(int argc, char **argv) {
  int frees_twice = argv[1][0] == 't';
  // In all, many times the heap's size.
#pragma omp target teams distribute parallel for num_teams(2) thread_limit(32)
  for (int i = 0; i < 64; i++) {
    for (int round = 0; round < 12; round++) {
      int bytes = round % 3 ? 1 + i * round : 9000;
      char *block = kept[i] = round % 2 ? malloc(bytes) : omp_alloc(bytes, omp_default_mem_alloc);
      assert(kept[i] && (uintptr_t)kept[i] % 16 == 0);
      block[0] = block[bytes - 1] = i;
      assert(kept[i][0] == i && kept[i][bytes - 1] == i);
      round % 2 ? free(kept[i]) : omp_free(kept[i], omp_default_mem_alloc);
    }
  }
#pragma omp target
  {
    kept[0] = malloc(1 << 20);
    assert(kept[0]);
    kept[0][0] = 42;
  }
#pragma omp target
  {
    assert(kept[0][0] == 42);
    free(kept[0]);
    kept[0] = malloc(2000000);
    assert(!kept[0]);
    kept[0] = calloc(10, 10);
    assert(kept[0][0] == 0 && kept[0][99] == 0);
    kept[0][99] = 7;
    kept[0] = realloc(kept[0], 5000);
    kept[1] = omp_aligned_alloc(8192, 10, omp_default_mem_alloc);
    assert(kept[0][99] == 7 && kept[1] && (uintptr_t)kept[1] % 8192 == 0);
    free(kept[0]);
    if (frees_twice) free(kept[0]);
  }
}
