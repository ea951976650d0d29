// No kernel runs, but the program takes device addresses and works on them by other means.
// NEVER: duplicate transfer|round trip|repeated allocation|unused allocation|unused transfer
// SAYS: No waste was found
#include <omp.h>
#include <string.h>
enum { N = 1 << 10 };
static double input[N], output[N], other[N];

int main(void) {
  int device = omp_get_default_device(), host = omp_get_initial_device();
  double *from = input, *to = output;
  input[0] = other[0] = 3;
  void *spare = omp_target_alloc(sizeof other, device);
  omp_target_memcpy(spare, other, sizeof other, 0, 0, device, host);
#pragma omp target data map(to : input, other) map(from : output)
  {
    omp_get_mapped_ptr(other, device);
#pragma omp target data use_device_ptr(from, to)
    omp_target_memcpy(to, from, sizeof input, 0, 0, device, device);
  }
  omp_target_free(spare, device);
  return output[0] != 3;
}
