// OUTBOARD_CPU_DEVICES sets the number of devices, and OMP_DEFAULT_DEVICE picks among them. A kernel
// knows that it is not on the host even when it really calls the routine.
// ENV: OUTBOARD_CPU_DEVICES=7 OMP_DEFAULT_DEVICE=6 OUTBOARD_CPU_THREAD_LIMIT=5
// FLAGS: -fopenmp-version=45
#include <assert.h>
#include <omp.h>

int main(void) {
  int number = -1, initial = -1, limit = -1;
#pragma omp target map(from : number, initial, limit)
  number = omp_get_device_num(), initial = omp_is_initial_device(), limit = omp_get_thread_limit();
  assert(omp_get_num_devices() == 7 && number == 6 && initial == 0 && limit == 5);
  assert(omp_is_initial_device());
}
