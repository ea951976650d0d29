// Threads open and close a library, whose constructor offloads, while others run kernels on every
// device. Nothing hangs, and each opening finds a working copy.
// LIB
#ifdef LIB
static int seed;
int offset = 5;
#pragma omp declare target enter(offset)

int plus_offset(int value) {
#pragma omp target map(tofrom : value)
  value += offset;
  return value + seed;
}

__attribute__((constructor)) static void start(void) { seed = plus_offset(10); }
#else
#include <assert.h>
#include <dlfcn.h>
#include <omp.h>

int main(void) {
  int devices = omp_get_num_devices(), opening = 2;
#pragma omp parallel num_threads(4)
  if (omp_get_thread_num() < 2) {
    for (int round = 0; round < 60; round++) {
      void *library = dlopen("./libcase.so", RTLD_NOW);
      assert(library);
      int (*plus_offset)(int) = dlsym(library, "plus_offset");
      assert(plus_offset(round) == round + 20);
      assert(dlclose(library) == 0);
    }
    __atomic_fetch_sub(&opening, 1, __ATOMIC_SEQ_CST);
  } else {
    for (int round = 0; __atomic_load_n(&opening, __ATOMIC_SEQ_CST); round++) {
      int value = round;
#pragma omp target map(tofrom : value) device(round % devices)
      value += 1;
      assert(value == round + 1);
    }
  }
}
#endif
