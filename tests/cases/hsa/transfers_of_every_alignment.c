// Fills and rectangles work at any alignment, though the engines need words. So do copies between GPUs,
// of allocations and of variables, with or without a direct path and copy engines.
// RUN: HSA_ENABLE_SDMA=1
// RUN: HSA_ENABLE_SDMA=0
// RUN: FAKE_HSA_PEER_ACCESS=0
#include "driver.h"

enum { BYTES = 5 << 20, ROWS = 37, SPAN = 512 };
char variable[SPAN], expected[BYTES], found[BYTES], source[SPAN];
#pragma omp declare target enter(variable)

static void check(char *memory, int device, size_t bytes) {
  assert(!omp_target_memcpy(found, memory, bytes, 0, 0, HOST, device) && !memcmp(found, expected, bytes));
}

static void rectangles(char *to, char *from, int from_device) {
  for (size_t shape = 0; shape < 144; shape++) {
    size_t width = 1 + shape % 4, offset = shape / 4 % 4, to_pitch = width + offset + shape / 16 % 3, from_pitch = width + shape / 48;
    omp_target_memset(to, 0, SPAN, 0);
    assert(!omp_target_memcpy_rect(to, from, 1, 2, (size_t[]){ROWS, width}, (size_t[]){1, offset}, (size_t[]){1, 0},
                                   (size_t[]){ROWS + 1, to_pitch}, (size_t[]){ROWS + 1, from_pitch}, 0, from_device));
    memset(expected, 0, SPAN);
    for (size_t row = 1; row <= ROWS; row++) memcpy(expected + row * to_pitch + offset, source + row * from_pitch, width);
    check(to, 0, SPAN);
  }
}

int main(int count, char **words) {
  putenv(words[1]);
  char *first = omp_target_alloc(BYTES, 0), *second = omp_target_alloc(BYTES, 1);
  omp_target_memset(second, 0, BYTES, 1);
  for (int i = 1; i <= 16; i++) {
    size_t start = i % 4, bytes = (i % 3 ? 70000 : 5) + i / 4;
    omp_target_memset(second + start, i, bytes, 1), memset(expected + start, i, bytes);
    check(second, 1, 80000);
  }
  omp_target_memset(second + BYTES - 9, 7, 9, 1), memset(expected + BYTES - 9, 7, 9);
  assert(!omp_target_memcpy(first, second, BYTES, 0, 0, 0, 1));
  check(first, 0, BYTES);

  for (int i = 0; i < SPAN; i++) source[i] = variable[i] = 1 + i % 101;
#pragma omp target update to(variable) device(1)
  assert(!omp_target_memcpy(second, source, SPAN, 0, 0, 1, HOST));
  rectangles(first, source, HOST);
  rectangles(first, second, 1);
  rectangles(first, omp_get_mapped_ptr(variable, 1), 1);
}
