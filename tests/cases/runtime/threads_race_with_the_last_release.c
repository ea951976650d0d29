// Kernels add to a counter while another thread maps and unmaps it. Whoever holds the last count
// copies it back, so no addition is lost.
// GPU FLAGS: -DROUNDS=2000
#include <assert.h>
#include <omp.h>

#ifndef ROUNDS
#define ROUNDS 100000
#endif

int main(void) {
  int counter = 0, adding = 3;
#pragma omp parallel num_threads(4)
  if (omp_get_thread_num() > 0) {
    for (int i = 0; i < ROUNDS; i++) {
#pragma omp target map(tofrom : counter)
#pragma omp atomic
      counter++;
    }
    __atomic_fetch_sub(&adding, 1, __ATOMIC_SEQ_CST);
  } else {
    while (__atomic_load_n(&adding, __ATOMIC_SEQ_CST)) {
#pragma omp target data map(tofrom : counter)
      for (volatile int spin = 0; spin < 200; spin++) {}
    }
  }
  assert(counter == 3 * ROUNDS && !omp_target_is_present(&counter, omp_get_default_device()));
}
