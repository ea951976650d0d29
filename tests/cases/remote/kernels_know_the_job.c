// A kernel sees the program's device numbers and its clauses, though it runs in another process. An image
// may be longer than any one message.
#include <assert.h>
#include <omp.h>
#include <unistd.h>

#pragma omp begin declare target
char ballast[3 << 20] = {[(3 << 20) - 1] = 7};
#pragma omp end declare target

int main(void) {
  int devices = omp_get_num_devices(), usual = 0;
  for (int device = 0; device < devices; device++) {
    int seen[5];
#pragma omp target device(device) map(from : seen)
    {
      seen[0] = omp_get_device_num(), seen[1] = omp_get_num_devices(), seen[2] = omp_get_initial_device();
      seen[3] = getpid(), seen[4] = ballast[sizeof ballast - 1];
    }
    assert(seen[0] == device && seen[1] == devices && seen[2] == devices && seen[3] != getpid() && seen[4] == 7);
  }
  for (int limit = 3; limit < 6; limit++) {
    int threads;
#pragma omp target thread_limit(limit) map(from : threads)
    {
#pragma omp parallel num_threads(8)
      threads = omp_get_num_threads();
    }
    assert(threads == limit);
  }
#pragma omp target map(from : usual)
  usual = omp_get_thread_limit();
  assert(usual > 8);
}
