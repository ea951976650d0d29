// Copies of a few bytes to many megabytes, contiguous and in rows, from ordinary and from pinned
// memory, arrive whole: to a device, on to the next, and back.
#include <assert.h>
#include <omp.h>
#include <stdlib.h>
#include <string.h>

enum { MOST = 40 << 20 };

int main(void) {
  int host = omp_get_initial_device(), last = omp_get_num_devices() - 1;
  unsigned char *sent = malloc(MOST), *ordinary = malloc(MOST + 1);
  unsigned char *pinned = omp_alloc(MOST + 1, llvm_omp_target_host_mem_alloc);
  unsigned char *first = omp_target_alloc(MOST, 0), *second = omp_target_alloc(MOST, last);
  for (long i = 0; i < MOST; i++)
    sent[i] = i % 251 + 1;

  size_t sizes[] = {1, 65536, 65537, 1000003, 9 << 20, MOST - 5};
  for (int i = 0; i < 12; i++) {
    size_t bytes = sizes[i / 2];
    unsigned char *back = i % 2 ? pinned : ordinary;
    memset(back, 0, bytes + 1);
    assert(!omp_target_memcpy(first, sent, bytes, 3, i % 2, 0, host));
    assert(!omp_target_memcpy(second, first, bytes, 1, 3, last, 0));
    assert(!omp_target_memcpy(back, second, bytes, 0, 1, host, last));
    assert(!memcmp(back, sent + i % 2, bytes) && back[bytes] == 0);
  }

  size_t shape[] = {5, 2048, 4096}, volume[] = {4, 2000, 3000}, offset[] = {1, 7, 9};
  memset(ordinary, 0, MOST);
  assert(!omp_target_memcpy_rect(first, sent, 1, 3, volume, offset, offset, shape, shape, 0, host));
  assert(!omp_target_memcpy_rect(second, first, 1, 3, volume, offset, offset, shape, shape, last, 0));
  assert(!omp_target_memcpy_rect(ordinary, second, 1, 3, volume, offset, offset, shape, shape, host, last));
  for (long i = 0; i < MOST; i++) {
    long z = i >> 23, y = i >> 12 & 2047, x = i & 4095;
    assert(ordinary[i] == (z >= 1 && y >= 7 && y < 2007 && x >= 9 && x < 3009 ? sent[i] : 0));
  }
}
