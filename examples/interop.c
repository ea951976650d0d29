// Queues CUDA work on OpenMP's stream between two regions, without waiting for any of the three.
// A call of cuBLAS would go where the fill does. Without CUDA, a host task stands in for it.
//
//   clang -O2 -fopenmp --offload-arch=native interop.c && outboard run -- ./a.out
#include <dlfcn.h>
#include <omp.h>
#include <stdio.h>

enum { N = 4096 };

// Found at run time, so that the example builds without the CUDA toolkit.
#define CUDA(name, ...) ((int (*)(__VA_ARGS__))dlsym(dlopen("libcuda.so.1", RTLD_NOW), name))

static void clear_on_stream(omp_interop_t object, int *on_device, size_t bytes) {
  void *stream = omp_get_interop_ptr(object, omp_ipr_targetsync, NULL);
  void *context = omp_get_interop_ptr(object, omp_ipr_device_context, NULL);
  CUDA("cuCtxPushCurrent_v2", void *)(context);
  CUDA("cuMemsetD8Async", void *, unsigned char, size_t, void *)(on_device, 0, bytes, stream);
  CUDA("cuCtxPopCurrent_v2", void **)(&context);
}

int main(void) {
  int values[N], sum = 0;
  omp_interop_t object = omp_interop_none;
#pragma omp target enter data map(alloc : values)
  int *on_device = omp_get_mapped_ptr(values, omp_get_default_device());

#pragma omp target teams distribute parallel for depend(out : values) nowait
  for (int i = 0; i < N; i++) values[i] = 1;

  // What is queued on the stream from here on starts after the region above.
#pragma omp interop init(targetsync : object) depend(inout : values) nowait
  static const int zeros[N / 4];
  int has_cuda = omp_get_interop_int(object, omp_ipr_fr_id, NULL) == omp_ifr_cuda;
  if (has_cuda) {
    clear_on_stream(object, on_device, sizeof zeros);
  } else {
#pragma omp task depend(inout : values)
    omp_target_memcpy(on_device, zeros, sizeof zeros, 0, 0, omp_get_default_device(), omp_get_initial_device());
  }
  // What depends on `values` from here on starts after the stream's work.
#pragma omp interop use(object) depend(inout : values) nowait

#pragma omp target teams distribute parallel for reduction(+ : sum) depend(in : values) nowait
  for (int i = 0; i < N; i++) sum += values[i];
#pragma omp taskwait

  printf("%d of %d values are left, by way of %s\n", sum, N,
         has_cuda ? omp_get_interop_str(object, omp_ipr_fr_name, NULL) : "the host");
#pragma omp interop destroy(object)
#pragma omp target exit data map(delete : values)
  return sum != N - N / 4;
}
