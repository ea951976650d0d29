// The HSA test driver's counters, and any function of the runtime by name.
#include <assert.h>
#include <dlfcn.h>
#include <omp.h>
#include <stdlib.h>
#include <string.h>

#define HOST omp_get_initial_device()
#define SYMBOL(name) dlsym(dlopen("libhsa-runtime64.so.1", RTLD_NOW), name)
#define HSA(function) ((__typeof__(&function))SYMBOL(#function))
#define COUNTER(name) ((long (*)(const char *))SYMBOL("fake_hsa_counter"))(name)
#define CALLS(name) ((long (*)(const char *))SYMBOL("fake_hsa_call_count"))(name)
