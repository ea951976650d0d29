// In place of the clock, it makes a benchmark print HSA calls for each operation, not nanoseconds.
#include <dlfcn.h>

double calls_as_time(void) {
  long (*count)(const char *) = dlsym(dlopen("libhsa-runtime64.so.1", RTLD_NOW), "fake_hsa_call_count");
  return count(0) * 1e-9;
}
