// More packets are in flight than the queue holds, and kernels in one queue can wait for each other.
// ENV: LIBOMPTARGET_AMDGPU_NUM_HSA_QUEUES=1 LIBOMPTARGET_AMDGPU_HSA_QUEUE_SIZE=50 FAKE_HSA_ORDERED_COPIES=1
#include "driver.h"

enum { THREADS = 48 };

int main(void) {
  int arrived = 0, sum = 0;
#pragma omp target data map(to : arrived)
#pragma omp parallel num_threads(THREADS) reduction(+ : sum)
  for (int round = 1; round <= 3; round++) {
    int own = 1;
#pragma omp target map(own) map(alloc : arrived)
    {
      __atomic_fetch_add(&arrived, own++, __ATOMIC_RELAXED);
      while (*(volatile int *)&arrived < round * THREADS) {}
    }
    sum += own;
  }
  assert(sum == 6 * THREADS && COUNTER("queues") == 1 && COUNTER("kernel_overlaps") > 0);
  assert(CALLS("hsa_queue_load_read_index_scacquire") >= 3 * THREADS / 64);
}
