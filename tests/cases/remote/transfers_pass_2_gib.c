// MPI counts in ints. More than 2 GiB go to a worker and back.
#define _GNU_SOURCE
#include <assert.h>
#include <sys/mman.h>
#include <unistd.h>

enum { WINDOW = 16 << 20, WINDOWS = 128, TAIL = 12345 };

int main(void) {
  // To spare memory, all but the end of the host's array shows the same window again and again.
  size_t bytes = (size_t)WINDOW * WINDOWS + TAIL;
  char *data = mmap(0, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  int window = memfd_create("window", 0), arrived = 0;
  assert(ftruncate(window, WINDOW) == 0);
  for (size_t i = 0; i < WINDOWS; i++)
    assert(mmap(data + i * WINDOW, WINDOW, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, window, 0) != MAP_FAILED);
  data[WINDOW - 1] = 1, data[bytes - 1] = 2;
#pragma omp target map(tofrom : data[:bytes], arrived)
  {
    for (size_t end = WINDOW; end < bytes; end += WINDOW)
      arrived += data[end - 1], data[end - 1] = 3;
    data[bytes - 1] *= 2;
  }
  assert(arrived == WINDOWS && data[WINDOW - 1] == 3 && data[bytes - 1] == 4);
}
