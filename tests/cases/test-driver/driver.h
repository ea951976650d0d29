// The test driver's counters, and any call of the driver's by name.
#include <assert.h>
#include <dlfcn.h>

#define DRIVER(type, name) ((type (*)())dlsym(dlopen("libcuda.so.1", RTLD_NOW), name))
#define COUNTER(name) DRIVER(long, "fake_cuda_counter")(name)
#define CALLS(name) DRIVER(long, "fake_cuda_call_count")(name)
