#include "rules.h"

RULE(calls_need_initialisation, "FAKE_CUDA_DRIVER_VERSION=12040") {
  int value;
  const char *name;
  FAILS(NOT_INITIALIZED, cuDeviceGetCount(&value));
  FAILS(INVALID_VALUE, cuInit(1));
  OK(cuDriverGetVersion(&value));
  OK(cuGetErrorName(CUDA_ERROR_NO_BINARY_FOR_GPU, &name));
  assert(value == 12040 && !strcmp(name, "CUDA_ERROR_NO_BINARY_FOR_GPU"));
  FAILS(INVALID_VALUE, cuGetErrorString(12345, &name));
  assert(!name);
}

RULE(there_may_be_no_gpu, "FAKE_CUDA_GPUS=0") {
  FAILS(NO_DEVICE, cuInit(0));
  FAILS(NOT_INITIALIZED, cuDeviceGetCount(&(int){0}));
}

RULE(every_gpu_may_be_hidden, "CUDA_VISIBLE_DEVICES=") { FAILS(NO_DEVICE, cuInit(0)); }

static int attribute(CUdevice_attribute which, CUdevice device) {
  int value;
  OK(cuDeviceGetAttribute(&value, which, device));
  return value;
}

RULE(visible_devices_end_at_a_bad_entry, "FAKE_CUDA_SM=75,80,86 CUDA_VISIBLE_DEVICES=2,GPU-00f1,7,1") {
  int count;
  OK(cuInit(0));
  OK(cuDeviceGetCount(&count));
  assert(count == 2);
  assert(attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0) == 6);
  assert(attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 1) == 7);
  FAILS(INVALID_DEVICE, cuDeviceGet(&(CUdevice){0}, 2));
}

RULE(devices_describe_themselves, "FAKE_CUDA_GPUS=2 FAKE_CUDA_MEMORY=3G") {
  char name[4];
  size_t bytes;
  CUuuid ids[2];
  OK(cuInit(0));
  OK(cuDeviceGetName(name, sizeof name, 0));
  OK(cuDeviceTotalMem(&bytes, 1));
  OK(cuDeviceGetUuid(&ids[0], 0));
  OK(cuDeviceGetUuid(&ids[1], 1));
  assert(strlen(name) == 3 && bytes == 3ul << 30 && memcmp(&ids[0], &ids[1], sizeof *ids));
  assert(attribute(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y, 0) == 65535);
  assert(attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 0) == 227 << 10);
  assert(attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 0) == 2048);
  assert(attribute(CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH, 0) && attribute(CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY, 0));
  assert(!attribute(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS, 0));
  FAILS(INVALID_VALUE, cuDeviceGetAttribute(&(int){0}, CU_DEVICE_ATTRIBUTE_MAX, 0));
}

static void *allocate_without_context(void *unused) {
  FAILS(INVALID_CONTEXT, cuMemAlloc(&(CUdeviceptr){0}, 8));
  return unused;
}

RULE(each_thread_has_a_stack_of_contexts, "FAKE_CUDA_GPUS=2") {
  CUcontext second = enter(1), first = enter(0), found;
  pthread_t thread;
  pthread_create(&thread, NULL, allocate_without_context, NULL);
  pthread_join(thread, NULL);
  OK(cuCtxPushCurrent(second));
  OK(cuCtxPopCurrent(&found));
  assert(found == second);
  OK(cuCtxGetCurrent(&found));
  assert(found == first);
  OK(cuCtxSetCurrent(NULL));
  FAILS(INVALID_CONTEXT, cuCtxPopCurrent(NULL));
  FAILS(INVALID_CONTEXT, cuCtxSetCurrent((CUcontext)&found));
}

RULE(the_last_release_destroys_everything, "") {
  CUstream stream = start();
  CUdeviceptr memory = on_device(8);
  unsigned flags;
  int active;
  enter(0);
  FAILS(INVALID_VALUE, cuDevicePrimaryCtxSetFlags(0, CU_CTX_SCHED_SPIN | CU_CTX_SCHED_YIELD));
  OK(cuDevicePrimaryCtxSetFlags(0, CU_CTX_SCHED_YIELD));
  OK(cuDevicePrimaryCtxRelease(0));
  OK(cuDevicePrimaryCtxGetState(0, &flags, &active));
  assert(active && flags == CU_CTX_SCHED_YIELD);
  OK(cuDevicePrimaryCtxRelease(0));
  OK(cuDevicePrimaryCtxGetState(0, &flags, &active));
  assert(!active && fake_cuda_counter("abandoned") == 2);
  FAILS(INVALID_CONTEXT, cuDevicePrimaryCtxRelease(0));
  FAILS(CONTEXT_IS_DESTROYED, cuCtxSynchronize());
  enter(0);
  FAILS(INVALID_HANDLE, cuStreamQuery(stream));
  FAILS(INVALID_VALUE, cuMemFree(memory));
}

RULE(a_fault_sticks_to_its_context_until_a_reset, "FAKE_CUDA_GPUS=2") {
  CUstream stream = start();
  int *later = pinned(0);
  OK(add(stream, 1, on_device(4) + 4));
  OK(add(stream, 1, (CUdeviceptr)later));
  FAILS(ILLEGAL_ADDRESS, cuStreamSynchronize(stream));
  FAILS(ILLEGAL_ADDRESS, cuMemAlloc(&(CUdeviceptr){0}, 8));
  assert(*later == 0 && fake_cuda_counter("faults") == 1);
  enter(1);
  OK(cuCtxSynchronize());
  OK(cuDevicePrimaryCtxReset(0));
  enter(0);
  OK(cuCtxSynchronize());
}

RULE(the_heap_is_sized_before_its_first_use, "") {
  CUstream stream = start();
  CUdeviceptr *blocks;
  size_t size;
  OK(cuMemAllocHost((void **)&blocks, 2 * sizeof *blocks));
  OK(cuCtxSetLimit(CU_LIMIT_MALLOC_HEAP_SIZE, 1500));
  for (int i = 0; i < 2; i++) OK(launch(kernel("allocate"), stream, (CUdeviceptr)&blocks[i]));
  FAILS(INVALID_VALUE, cuCtxSetLimit(CU_LIMIT_MALLOC_HEAP_SIZE, 1 << 20));
  FAILS(UNSUPPORTED_LIMIT, cuCtxSetLimit(CU_LIMIT_DEV_RUNTIME_SYNC_DEPTH, 2));
  OK(cuCtxGetLimit(&size, CU_LIMIT_MALLOC_HEAP_SIZE));
  OK(cuCtxSynchronize());
  assert(size == 1500 && blocks[0] && !blocks[1]);
  FAILS(INVALID_VALUE, cuMemcpyDtoH(&size, blocks[0], sizeof size));
}

RULE(peer_access_goes_one_way, "FAKE_CUDA_SM=90,90,80") {
  CUcontext older = enter(2), second = enter(1);
  CUdeviceptr theirs = on_device(4);
  CUcontext first = enter(0);
  CUdeviceptr ours = on_device(4);
  int can;
  OK(cuDeviceCanAccessPeer(&can, 0, 2));
  assert(!can);
  FAILS(PEER_ACCESS_UNSUPPORTED, cuCtxEnablePeerAccess(older, 0));
  FAILS(INVALID_CONTEXT, cuCtxEnablePeerAccess(first, 0));
  OK(cuCtxEnablePeerAccess(second, 0));
  FAILS(PEER_ACCESS_ALREADY_ENABLED, cuCtxEnablePeerAccess(second, 0));
  OK(add(NULL, 1, theirs));
  OK(cuCtxSynchronize());
  enter(1);
  OK(add(NULL, 1, ours));
  FAILS(ILLEGAL_ADDRESS, cuCtxSynchronize());
}

RULE(handles_belong_to_their_context, "FAKE_CUDA_GPUS=2 FAKE_CUDA_STRICT_CONTEXT=1") {
  CUcontext first = enter(0);
  CUstream stream = new_stream(0);
  CUfunction function = kernel("await");
  CUdeviceptr ours = on_device(4);
  CUcontext second = enter(1);
  FAILS(INVALID_HANDLE, cuEventRecord(new_event(), stream));
  FAILS(INVALID_HANDLE, launch(function, new_stream(0), 0));
  FAILS(INVALID_CONTEXT, launch(function, stream, 0));
  FAILS(INVALID_VALUE, cuMemcpyPeerAsync(ours, second, on_device(4), first, 4, NULL));
  OK(cuMemcpyPeerAsync(ours, first, on_device(4), second, 4, NULL));
}

RULE(chosen_calls_fail_and_all_are_counted, "FAKE_CUDA_FAIL=cuMemAlloc:2:2,*:7+:999") {
  enter(0);
  on_device(8);
  FAILS(OUT_OF_MEMORY, cuMemAlloc(&(CUdeviceptr){0}, 8));
  on_device(8);
  FAILS(UNKNOWN, cuCtxSynchronize());
  FAILS(UNKNOWN, cuCtxSynchronize());
  assert(fake_cuda_call_count("cuMemAlloc_v2") == 3 && fake_cuda_call_count(NULL) == 8);
  assert(fake_cuda_counter("device_allocations") == 2 && fake_cuda_counter("nonsense") == -1);
}
