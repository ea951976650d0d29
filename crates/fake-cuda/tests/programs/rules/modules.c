#include "rules.h"

static CUresult load(const char *image) { return cuModuleLoadData(&(CUmodule){0}, image); }

RULE(a_cubin_needs_its_own_major_architecture, "FAKE_CUDA_SM=86,80,90") {
  enter(0);
  OK(load(contents("sm_86.cubin")));
  FAILS(NOT_SUPPORTED, load(contents("without_ptx.cubin")));
  for (int device = 1; device < 3; device++) {
    enter(device);
    FAILS(NO_BINARY_FOR_GPU, load(contents("sm_86.cubin")));
  }
}

RULE(an_old_driver_refuses_what_is_newer, "FAKE_CUDA_SM=86 FAKE_CUDA_DRIVER_VERSION=12020") {
  start();
  FAILS(INVALID_IMAGE, load(contents("sm_86.cubin")));
  FAILS(UNSUPPORTED_PTX_VERSION, load(".version 8.3 .target sm_80"));
  FAILS(NOT_SUPPORTED, cuFuncGetParamInfo(kernel("add"), 0, &(size_t){0}, NULL));
}

RULE(bad_images_are_refused_with_a_reason, "") {
  char log[200];
  CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  const char *text = ".version 8.0 .target sm_80 .entry k() { juggle.u32 1; }";
  start();
  FAILS(INVALID_PTX, cuModuleLoadDataEx(&(CUmodule){0}, text, 2, options, (void *[]){log, (void *)sizeof log}));
  assert(strstr(log, "juggle.u32"));
  FAILS(INVALID_PTX, load(".version 8.0 .target sm_100"));
  FAILS(INVALID_IMAGE, load("neither"));
  FAILS(INVALID_IMAGE, load(contents("/proc/self/exe")));
}

RULE(unloading_ends_kernels_and_variables, "FAKE_CUDA_SM=86") {
  CUmodule module;
  CUfunction function;
  CUdeviceptr variable;
  size_t size;
  int value, registers;
  start();
  OK(cuModuleLoadData(&module, contents("sm_86.cubin")));
  FAILS(NOT_FOUND, cuModuleGetFunction(&function, module, "answer"));
  FAILS(NOT_FOUND, cuModuleGetGlobal(&variable, NULL, module, "add"));
  OK(cuModuleGetFunction(&function, module, "await"));
  OK(cuFuncGetAttribute(&registers, CU_FUNC_ATTRIBUTE_NUM_REGS, function));
  OK(cuModuleGetGlobal(&variable, &size, module, "answer"));
  OK(cuMemcpyDtoH(&value, variable, size));
  assert(value == 42 && size == 4 && 0 < registers && registers < 16);
  OK(cuModuleUnload(module));
  FAILS(INVALID_HANDLE, launch(function, NULL, variable));
  FAILS(INVALID_VALUE, cuMemcpyDtoH(&value, variable, size));
  FAILS(INVALID_HANDLE, cuModuleUnload(module));
}

RULE(arguments_are_copied_and_must_fit, "") {
  CUstream stream = start();
  CUfunction function = kernel("add");
  struct { int amount, *total; } arguments = {2, pinned(0)};
  size_t size = sizeof arguments, offset;
  void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &arguments, CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};
  OK(cuLaunchKernel(function, 2, 3, 1, 5, 1, 7, 0, stream, NULL, extra));
  arguments.amount = 9;
  FAILS(INVALID_VALUE, cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, extra, extra));
  FAILS(INVALID_VALUE, cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, NULL, NULL));
  size = 8;
  FAILS(INVALID_VALUE, cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, NULL, extra));
  OK(cuFuncGetParamInfo(function, 1, &offset, &size));
  FAILS(INVALID_VALUE, cuFuncGetParamInfo(function, 2, &offset, &size));
  OK(cuStreamSynchronize(stream));
  assert(*arguments.total == 2 * 6 * 35 && offset == 8 && size == 8);
}

RULE(geometry_has_limits, "") {
  CUstream stream = start();
  CUfunction function = kernel("add");
  int most, *total = pinned(0);
  void *arguments[] = {&(int){1}, &total};
  OK(cuFuncGetAttribute(&most, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function));
  assert(most == 256);
  FAILS(INVALID_VALUE, cuLaunchKernel(function, 1, 1, 1, 257, 1, 1, 0, stream, arguments, NULL));
  FAILS(INVALID_VALUE, cuLaunchKernel(function, 1, 1, 1, 1, 1, 65, 0, stream, arguments, NULL));
  FAILS(INVALID_VALUE, cuLaunchKernel(function, 1, 65536, 1, 1, 1, 1, 0, stream, arguments, NULL));
  FAILS(INVALID_VALUE, cuLaunchKernel(function, 0, 1, 1, 1, 1, 1, 0, stream, arguments, NULL));
}

RULE(a_cooperative_grid_must_be_resident, "") {
  CUstream stream = start();
  CUfunction function = kernel("add");
  int each, multiprocessors, blocks, threads, *total = pinned(0);
  void *arguments[] = {&(int){1}, &total};
  OK(cuOccupancyMaxActiveBlocksPerMultiprocessor(&each, function, 256, 0));
  OK(cuOccupancyMaxPotentialBlockSize(&blocks, &threads, function, NULL, 0, 0));
  OK(cuDeviceGetAttribute(&multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 0));
  assert(each == 8 && threads == 256 && blocks == each * multiprocessors);
  FAILS(COOPERATIVE_LAUNCH_TOO_LARGE, cuLaunchCooperativeKernel(function, blocks + 1, 1, 1, 256, 1, 1, 0, stream, arguments));
  OK(cuLaunchCooperativeKernel(function, blocks, 1, 1, 256, 1, 1, 0, stream, arguments));
  OK(cuStreamSynchronize(stream));
  assert(*total == blocks * 256);
}

RULE(much_shared_memory_needs_opting_in, "") {
  CUstream stream = start();
  CUfunction function = kernel("touch");
  size_t size = 64 << 10, last = size - 1;
  FAILS(INVALID_VALUE, cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, size, stream, (void *[]){&last}, NULL));
  FAILS(INVALID_VALUE, cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 228 << 10));
  FAILS(INVALID_VALUE, cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_NUM_REGS, 1));
  OK(cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, size));
  OK(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, size, stream, (void *[]){&last}, NULL));
  OK(cuStreamSynchronize(stream));
  OK(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, size, stream, (void *[]){&size}, NULL));
  FAILS(ILLEGAL_ADDRESS, cuStreamSynchronize(stream));
}
