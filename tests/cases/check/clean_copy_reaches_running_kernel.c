// A kernel waits for a copy, after which the host says nothing more to the device.
// NEVER: error
#include <omp.h>
#include <unistd.h>

int main(void) {
  int *go = omp_target_alloc(sizeof *go, 0), host = omp_get_initial_device();
  omp_target_memcpy(go, &(int){0}, sizeof *go, 0, 0, 0, host);
#pragma omp parallel num_threads(2)
  if (omp_get_thread_num()) {
#pragma omp target is_device_ptr(go)
    while (!__atomic_load_n(go, __ATOMIC_ACQUIRE)) {}
  } else {
    usleep(100000);
    omp_target_memcpy(go, &(int){1}, sizeof *go, 0, 0, 0, host);
  }
  omp_target_free(go, 0);
  // More than any device has.
  return omp_target_alloc(1L << 50, 0) != 0;
}
