#include "rules.h"

RULE(the_host_cannot_read_device_memory, "") {
  int pipe_ends[2];
  start();
  assert(pipe(pipe_ends) == 0 && write(pipe_ends[1], (void *)on_device(8), 8) == -1);
}

RULE(memory_is_limited_and_freed_exactly, "FAKE_CUDA_MEMORY=1M") {
  size_t available, total;
  start();
  CUdeviceptr memory = on_device(600 << 10);
  FAILS(OUT_OF_MEMORY, cuMemAlloc(&(CUdeviceptr){0}, 600 << 10));
  FAILS(INVALID_VALUE, cuMemAlloc(&(CUdeviceptr){0}, 0));
  OK(cuMemGetInfo(&available, &total));
  assert(total == 1 << 20 && available == 424 << 10);
  FAILS(INVALID_VALUE, cuMemFree(memory + 8));
  FAILS(INVALID_VALUE, cuMemFree((CUdeviceptr)pinned(0)));
  FAILS(INVALID_VALUE, cuMemFreeHost((void *)memory));
  OK(cuMemFree(memory));
  FAILS(INVALID_VALUE, cuMemFree(memory));
  OK(cuMemFreeHost(pinned(0)));
}

RULE(copies_stay_within_an_allocation_of_the_right_kind, "") {
  CUstream stream = start();
  CUdeviceptr memory = on_device(8);
  char bytes[9];
  FAILS(INVALID_VALUE, cuMemcpyHtoDAsync(memory, bytes, 9, stream));
  FAILS(INVALID_VALUE, cuMemcpyHtoDAsync(memory, pinned(0), 8, stream));
  FAILS(INVALID_VALUE, cuMemcpyHtoDAsync(memory, (void *)on_device(8), 8, stream));
  FAILS(INVALID_VALUE, cuMemcpyDtoDAsync(memory, (CUdeviceptr)bytes, 8, stream));
  FAILS(INVALID_VALUE, cuMemsetD8Async(memory + 1, 0, 8, stream));
  FAILS(INVALID_VALUE, cuMemsetD32Async(memory + 1, 0, 1, stream));
}

RULE(pageable_memory_is_done_with_on_return, "") {
  CUstream stream = start();
  CUdeviceptr memory = on_device(4);
  int value = 5;
  OK(cuMemcpyHtoDAsync(memory, &value, 4, stream));
  value = 6;
  OK(cuMemcpyAsync((CUdeviceptr)&value, memory, 4, stream));
  assert(value == 5);
}

RULE(pinned_memory_is_used_later, "") {
  CUstream stream = start();
  CUdeviceptr memory = on_device(4);
  int *from = pinned(5), to = 0;
  OK(cuMemHostRegister(&to, sizeof to, 0));
  OK(cuMemcpyHtoDAsync(memory, from, 4, stream));
  OK(cuMemcpyDtoHAsync(&to, memory, 4, stream));
  *from = 6;
  assert(to == 0);
  OK(cuStreamSynchronize(stream));
  assert(to == 6);
}

static CUresult free_under_a_fill(void) {
  CUstream stream = start();
  CUdeviceptr memory = on_device(4);
  OK(cuMemsetD8Async(memory, 0, 4, stream));
  OK(cuMemFree(memory));
  return cuStreamSynchronize(stream);
}

RULE(freeing_does_not_wait, "") { FAILS(ILLEGAL_ADDRESS, free_under_a_fill()); }

RULE(freeing_waits_on_request, "FAKE_CUDA_FREE_WAITS=1") { OK(free_under_a_fill()); }

RULE(kernels_reach_pinned_managed_and_registered_memory_only, "") {
  CUstream stream = start();
  CUdeviceptr managed, registered;
  int *cell = pinned(1), own[2] = {3, 4};
  FAILS(INVALID_VALUE, cuMemAllocManaged(&managed, 4, 0));
  OK(cuMemAllocManaged(&managed, 4, CU_MEM_ATTACH_GLOBAL));
  *(int *)managed = 2;
  OK(cuMemHostRegister(own, 4, CU_MEMHOSTREGISTER_DEVICEMAP));
  OK(cuMemHostGetDevicePointer(&registered, own, 0));
  OK(add(stream, 10, (CUdeviceptr)cell));
  OK(add(stream, 10, managed));
  OK(add(stream, 10, registered));
  OK(cuStreamSynchronize(stream));
  assert(*cell == 11 && *(int *)managed == 12 && own[0] == 13);
  OK(add(stream, 10, (CUdeviceptr)&own[1]));
  FAILS(ILLEGAL_ADDRESS, cuStreamSynchronize(stream));
}

RULE(kernels_reach_pageable_memory_on_request, "FAKE_CUDA_PAGEABLE_ACCESS=1") {
  int value = 1;
  OK(add(start(), 2, (CUdeviceptr)&value));
  OK(cuCtxSynchronize());
  assert(value == 3);
}

RULE(registered_ranges_do_not_overlap, "") {
  char bytes[64];
  start();
  OK(cuMemHostRegister(bytes + 16, 16, CU_MEMHOSTREGISTER_READ_ONLY));
  FAILS(HOST_MEMORY_ALREADY_REGISTERED, cuMemHostRegister(bytes, 17, 0));
  FAILS(INVALID_VALUE, cuMemcpyDtoH(bytes + 16, on_device(4), 4));
  FAILS(HOST_MEMORY_NOT_REGISTERED, cuMemHostUnregister(bytes + 17));
  OK(cuMemHostUnregister(bytes + 16));
  FAILS(INVALID_VALUE, cuMemHostGetDevicePointer(&(CUdeviceptr){0}, bytes + 16, 0));
}

RULE(pointers_tell_where_they_point, "FAKE_CUDA_GPUS=2") {
  enter(1);
  CUdeviceptr memory = on_device(100), first;
  unsigned type;
  int ordinal;
  size_t size;
  CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                 CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE};
  void *answers[] = {&type, &ordinal, &first, &size};
  OK(cuPointerGetAttributes(4, asked, answers, memory + 50));
  assert(type == CU_MEMORYTYPE_DEVICE && ordinal == 1 && first == memory && size == 100);
  OK(cuPointerGetAttributes(4, asked, answers, (CUdeviceptr)&size));
  assert(type == 0 && size == 0);
  FAILS(INVALID_VALUE, cuPointerGetAttribute(&type, asked[0], (CUdeviceptr)&size));
  FAILS(INVALID_VALUE, cuPointerGetAttribute(&first, CU_POINTER_ATTRIBUTE_HOST_POINTER, memory));
  OK(cuPointerGetAttribute(&type, asked[0], (CUdeviceptr)pinned(0)));
  assert(type == CU_MEMORYTYPE_HOST);
}

RULE(boxes_follow_their_pitches, "") {
  CUstream stream = start();
  CUdeviceptr memory = on_device(24);
  char seen[25] = {0};
  OK(cuMemsetD2D16Async(memory, 4, '.' * 0x101, 2, 6, stream));
  CUDA_MEMCPY2D plane = {.srcMemoryType = CU_MEMORYTYPE_HOST, .srcHost = "abcdef", .srcPitch = 3, .srcXInBytes = 1,
                         .dstMemoryType = CU_MEMORYTYPE_DEVICE, .dstDevice = memory, .dstPitch = 4, .dstY = 1,
                         .WidthInBytes = 2, .Height = 2};
  CUDA_MEMCPY3D box = {.srcMemoryType = CU_MEMORYTYPE_HOST, .srcHost = "WXYZ", .srcPitch = 1, .srcHeight = 2,
                       .dstMemoryType = CU_MEMORYTYPE_UNIFIED, .dstDevice = memory, .dstPitch = 4, .dstHeight = 3,
                       .dstXInBytes = 3, .WidthInBytes = 1, .Height = 2, .Depth = 2};
  OK(cuMemcpy2DAsync(&plane, stream));
  OK(cuMemcpy3DAsync(&box, stream));
  OK(cuMemcpyDtoHAsync(seen, memory, 24, stream));
  assert(!strcmp(seen, "...Wbc.Xef.....Y...Z...."));
  plane.srcXInBytes = 2, box.dstY = 2;
  FAILS(INVALID_VALUE, cuMemcpy2DAsync(&plane, stream));
  FAILS(INVALID_VALUE, cuMemcpy3DAsync(&box, stream));
  plane.srcPitch = 1ul << 31;
  FAILS(INVALID_VALUE, cuMemcpy2DAsync(&plane, stream));
}
