// The host and shared allocators give memory that both sides use, and the device allocator memory
// that kernels use. Each device has a name of its own that leads back to it.
#include <assert.h>
#include <omp.h>
#include <stddef.h>

void *llvm_omp_target_lock_mem(void *, size_t, int);
int llvm_omp_target_unlock_mem(void *, int);
const char *omp_get_uid_from_device(int) __attribute__((weak));
int omp_get_device_from_uid(const char *) __attribute__((weak));

int main(void) {
  int *pinned = omp_alloc(sizeof(int), llvm_omp_target_host_mem_alloc);
  int *shared = omp_alloc(sizeof(int), llvm_omp_target_shared_mem_alloc);
  int *remote = omp_alloc(sizeof(int), llvm_omp_target_device_mem_alloc);
  *pinned = 20, *shared = 1;
#pragma omp target is_device_ptr(pinned, shared, remote)
  *remote = *pinned + *shared;
#pragma omp target is_device_ptr(shared, remote)
  *shared = 2 * *remote;
  assert(*shared == 42);
  omp_free(pinned, llvm_omp_target_host_mem_alloc);
  omp_free(shared, llvm_omp_target_shared_mem_alloc);
  omp_free(remote, llvm_omp_target_device_mem_alloc);

  static int locked[2048];
  assert(llvm_omp_target_lock_mem(locked, sizeof locked, 0) && !llvm_omp_target_unlock_mem(locked, 0));
  for (int device = 0; device <= omp_get_num_devices(); device++)
    assert(omp_get_device_from_uid(omp_get_uid_from_device(device)) == device);
  assert(omp_get_device_from_uid("none") == -2 && !omp_get_uid_from_device(1000));
}
