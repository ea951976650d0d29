// A kernel holds a count on data that it uses, even data that it has used before. If another thread
// releases the last other count meanwhile, the kernel's own end copies the data back.
#include <assert.h>
#include <omp.h>
#include <stdint.h>

enum { WAITING, RUNNING, RELEASED };

int main(void) {
  int value = 0, state = WAITING;
  uintptr_t shared = (uintptr_t)&state;
#pragma omp target enter data map(to : value)
#pragma omp parallel num_threads(2)
  if (omp_get_thread_num() == 0) {
    for (int round = 0; round < 3; round++) {
#pragma omp target map(tofrom : value)
      {
        if (round == 2) {
          __atomic_store_n((int *)shared, RUNNING, __ATOMIC_SEQ_CST);
          while (__atomic_load_n((int *)shared, __ATOMIC_SEQ_CST) != RELEASED) {}
        }
        value += 1;
      }
    }
  } else {
    while (__atomic_load_n(&state, __ATOMIC_SEQ_CST) != RUNNING) {}
#pragma omp target exit data map(from : value)
    assert(value == 0 && omp_target_is_present(&value, omp_get_default_device()));
    assert(omp_pause_resource(omp_pause_hard, omp_get_default_device()) != 0);
    __atomic_store_n(&state, RELEASED, __ATOMIC_SEQ_CST);
  }
  assert(value == 3 && !omp_target_is_present(&value, omp_get_default_device()));
}
