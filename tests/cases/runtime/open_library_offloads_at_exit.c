// A library that is still open at exit can offload from its destructor function, even for the first time.
// LIB
// SAYS: finished with 42
#include <stdio.h>
#ifdef LIB
int total = 41;
#pragma omp declare target enter(total)

__attribute__((destructor)) static void finish(void) {
#pragma omp target
  total += 1;
#pragma omp target update from(total)
  fprintf(stderr, "finished with %d\n", total);
}
#else
#include <dlfcn.h>

int main(void) { return !dlopen("./libcase.so", RTLD_NOW); }
#endif
