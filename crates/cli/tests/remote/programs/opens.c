// Offloads, and then calls into the library that its argument names.
#include <dlfcn.h>

int main(int count, char **words) {
#pragma omp target
  {}
  ((void (*)(void))dlsym(dlopen(words[1], RTLD_NOW), "meet"))();
}
