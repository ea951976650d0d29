// Whatever region the host is in, active or not, a kernel that forks leaves the host's settings as they
// were. A thread_limit clause holds for a deferred kernel too, and for that kernel alone.
#include <assert.h>
#include <omp.h>

static void launch(void) {
  int device = omp_get_default_device(), threads = omp_get_max_threads(), sum = 0, limited = 0, unlimited = 0;
#pragma omp target teams distribute parallel for reduction(+ : sum)
  for (int i = 0; i < 100; i++)
    sum += i;
#pragma omp target thread_limit(2) map(limited) nowait
#pragma omp parallel num_threads(4) reduction(+ : limited)
  limited += 1;
#pragma omp taskwait
#pragma omp target map(unlimited) nowait
#pragma omp parallel num_threads(4) reduction(+ : unlimited)
  unlimited += 1;
#pragma omp taskwait
  assert(sum == 4950 && limited == 2 && unlimited == 4);
  assert(omp_get_default_device() == device && omp_get_max_threads() == threads);
}

int main(void) {
  omp_set_default_device(1);
  launch();
#pragma omp parallel num_threads(1)
  launch();
#pragma omp parallel num_threads(2)
#pragma omp parallel num_threads(2)
  launch();
}
