// Threads copy large blocks to workers, between them in both directions, and back, all at the same time.
#include <assert.h>
#include <omp.h>
#include <stdlib.h>
#include <string.h>

enum { BYTES = 1500000, THREADS = 6, ROUNDS = 4 };

int main(void) {
  int devices = omp_get_num_devices(), host = omp_get_initial_device();
#pragma omp parallel num_threads(THREADS)
  {
    int own = omp_get_thread_num(), first = own % devices, second = (own + 1 + own / 3) % devices;
    char *sent = malloc(BYTES), *received = malloc(BYTES);
    char *a = omp_target_alloc(BYTES, first), *b = omp_target_alloc(BYTES, second);
    for (int round = 0; round < ROUNDS; round++) {
      memset(sent, own * ROUNDS + round, BYTES);
      omp_target_memcpy(a, sent, BYTES, 0, 0, first, host);
      omp_target_memcpy(b, a, BYTES, 0, 0, second, first);
#pragma omp target device(second) is_device_ptr(b)
      b[BYTES - 1] += 100;
      omp_target_memcpy(received, b, BYTES, 0, 0, host, second);
      sent[BYTES - 1] += 100;
      assert(memcmp(sent, received, BYTES) == 0);
    }
  }
}
