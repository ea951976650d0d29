#include "rules.h"

// How often, in 40 tries, one stream reads a cell before another has written it.
static int stale_reads(unsigned writer_flags, CUstream reader, int with_event) {
  CUstream writer = new_stream(writer_flags);
  CUevent written = new_event();
  int stale = 0;
  for (int i = 0; i < 40; i++) {
    CUdeviceptr cell = on_device(1);
    char seen;
    OK(cuMemsetD8Async(cell, 1, 1, writer));
    OK(cuEventRecord(written, writer));
    if (with_event) OK(cuStreamWaitEvent(reader, written, 0));
    OK(cuMemcpyDtoHAsync(&seen, cell, 1, reader));
    stale += seen != 1;
    OK(cuEventSynchronize(written));
  }
  return stale;
}

RULE(only_events_order_streams, "") {
  CUstream reader = start();
  assert(stale_reads(CU_STREAM_NON_BLOCKING, reader, 1) == 0 && fake_cuda_counter("overlaps") == 0);
  int stale = stale_reads(CU_STREAM_NON_BLOCKING, reader, 0);
  assert(0 < stale && stale < 40 && fake_cuda_counter("overlaps") == 40);
}

RULE(the_legacy_stream_waits_for_blocking_ones, "") {
  start();
  assert(stale_reads(CU_STREAM_DEFAULT, NULL, 0) == 0);
  assert(stale_reads(CU_STREAM_DEFAULT, CU_STREAM_PER_THREAD, 0) > 0);
  assert(stale_reads(CU_STREAM_NON_BLOCKING, CU_STREAM_LEGACY, 0) > 0);
}

RULE(work_outlives_its_stream_and_event, "") {
  CUstream stream = start();
  CUevent event = new_event();
  int *total = pinned(0);
  OK(cuEventQuery(event));
  OK(add(stream, 1, (CUdeviceptr)total));
  OK(cuEventRecord(event, stream));
  OK(cuEventDestroy(event));
  OK(cuStreamDestroy(stream));
  FAILS(INVALID_HANDLE, cuEventQuery(event));
  FAILS(INVALID_HANDLE, cuStreamSynchronize(stream));
  FAILS(INVALID_HANDLE, cuStreamDestroy(NULL));
  assert(*total == 0);
  OK(cuCtxSynchronize());
  assert(*total == 1);
}

static void *synchronize(void *stream) {
  OK(cuStreamSynchronize(stream));
  return stream;
}

RULE(an_endless_kernel_holds_up_nothing_else, "") {
  CUstream stuck = start(), other = new_stream(CU_STREAM_NON_BLOCKING);
  int *total = pinned(0);
  pthread_t thread;
  OK(launch(kernel("await"), stuck, (CUdeviceptr)pinned(0)));
  pthread_create(&thread, NULL, synchronize, stuck);
  for (int i = 0; i < 20; i++) {
    OK(add(other, 1, (CUdeviceptr)total));
    OK(cuStreamSynchronize(other));
    FAILS(NOT_READY, cuStreamQuery(stuck));
  }
  assert(*total == 20 && fake_cuda_counter("kernel_overlaps") == 20);
}

RULE(polling_lets_kernels_of_two_streams_meet, "") {
  CUstream waiting = start();
  CUdeviceptr flag = (CUdeviceptr)pinned(0);
  OK(launch(kernel("await"), waiting, flag));
  OK(add(new_stream(CU_STREAM_NON_BLOCKING), 1, flag));
  while (cuStreamQuery(waiting) == CUDA_ERROR_NOT_READY) {}
  assert(*(int *)flag == 1);
}

static void double_it(void *cell) {
  FAILS(NOT_PERMITTED, cuCtxSynchronize());
  *(volatile int *)cell *= 2;
}

RULE(host_functions_run_in_order_even_without_a_wait, "FAKE_CUDA_PATIENCE_MS=1") {
  CUstream stream = start();
  int *total = pinned(0);
  OK(add(stream, 3, (CUdeviceptr)total));
  OK(cuLaunchHostFunc(stream, double_it, total));
  OK(add(stream, 1, (CUdeviceptr)total));
  for (int i = 0; i < 10000 && *(volatile int *)total != 7; i++) usleep(1000);
  assert(*total == 7);
}

static void note_status(CUstream stream, CUresult status, void *place) { *(CUresult *)place = status; }

RULE(after_a_fault_only_callbacks_run, "") {
  CUstream stream = start();
  CUresult status = CUDA_SUCCESS;
  int untouched = 1;
  OK(add(stream, 1, on_device(8) + 1));
  OK(cuLaunchHostFunc(stream, double_it, &untouched));
  OK(cuStreamAddCallback(stream, note_status, &status, 0));
  FAILS(MISALIGNED_ADDRESS, cuStreamSynchronize(stream));
  assert(untouched == 1 && status == CUDA_ERROR_MISALIGNED_ADDRESS);
}

RULE(the_log_has_a_line_for_each_call, "FAKE_CUDA_LOG=calls.log") {
  char due[200];
  CUstream stream = start();
  OK(cuLaunchKernel(kernel("touch"), 2, 3, 4, 5, 6, 7, 8, stream, (void *[]){&(size_t){0}}, NULL));
  sprintf(due, "%d cuModuleGetFunction\n%d cuLaunchKernel stream=%p grid=2,3,4 block=5,6,7 shared=8 kernel=touch\n",
          getpid(), getpid(), (void *)stream);
  assert(strstr(contents("calls.log"), due));
}
