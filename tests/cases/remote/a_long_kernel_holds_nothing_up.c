// A worker takes other requests while the thread that receives them is inside a kernel.
#include <assert.h>
#include <pthread.h>
#include <unistd.h>

#pragma omp begin declare target
static volatile int stage;
#pragma omp end declare target

static void *wait_on_device(void *unused) {
#pragma omp target
  for (stage = 1; stage != 2;)
    usleep(1000);
  return unused;
}

int main(void) {
  pthread_t thread;
  pthread_create(&thread, 0, wait_on_device, 0);
  usleep(200000);
  int seen = 0;
  while (seen == 0) {
#pragma omp target map(from : seen)
    seen = stage;
  }
  static char large[1 << 20] = {2};
#pragma omp target map(to : large)
  stage = large[0];
  assert(pthread_join(thread, 0) == 0 && seen == 1);
}
