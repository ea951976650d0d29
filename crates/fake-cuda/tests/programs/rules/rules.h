// Each rule runs in a process of its own, with the settings that follow its name. The programs are
// built against NVIDIA's header, so they also check the driver's names, layouts and constants.
#include <assert.h>
#include <cuda.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define RULE(name, settings) void name(void)

#define GIVES(due, call) expect(due, call, #call, __LINE__)
#define OK(call) GIVES(CUDA_SUCCESS, call)
#define FAILS(code, call) GIVES(CUDA_ERROR_##code, call)

unsigned long fake_cuda_call_count(const char *name);
long fake_cuda_counter(const char *name);

static void expect(CUresult due, CUresult got, const char *call, int line) {
  if (got == due) return;
  fprintf(stderr, "line %d: %s gave %d, not %d\n", line, call, got, due);
  exit(1);
}

static CUcontext enter(CUdevice device) {
  CUcontext context;
  OK(cuInit(0));
  OK(cuDevicePrimaryCtxRetain(&context, device));
  OK(cuCtxSetCurrent(context));
  return context;
}

static CUstream new_stream(unsigned flags) {
  CUstream stream;
  OK(cuStreamCreate(&stream, flags));
  return stream;
}

static CUstream start(void) {
  enter(0);
  return new_stream(CU_STREAM_NON_BLOCKING);
}

static CUevent new_event(void) {
  CUevent event;
  OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  return event;
}

static CUdeviceptr on_device(size_t bytes) {
  CUdeviceptr address;
  OK(cuMemAlloc(&address, bytes));
  return address;
}

static int *pinned(int value) {
  int *cell;
  OK(cuMemHostAlloc((void **)&cell, sizeof *cell, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP));
  *cell = value;
  return cell;
}

static char *contents(const char *path) {
  enum { ROOM = 1 << 20 };
  char *bytes = calloc(ROOM, 1);
  FILE *file = fopen(path, "rb");
  assert(file && fread(bytes, 1, ROOM - 1, file) > 0);
  return bytes;
}

static CUfunction kernel(const char *name) {
  CUmodule module;
  CUfunction function;
  OK(cuModuleLoadData(&module, contents("kernels.ptx")));
  OK(cuModuleGetFunction(&function, module, name));
  return function;
}

static CUresult launch(CUfunction function, CUstream stream, CUdeviceptr argument) {
  return cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&argument}, NULL);
}

static CUresult add(CUstream stream, int amount, CUdeviceptr total) {
  return cuLaunchKernel(kernel("add"), 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&amount, &total}, NULL);
}

int main(int count, char **words) { ((void (*)(void))dlsym(dlopen(NULL, RTLD_NOW), words[1]))(); }
