// The first kernel has just mapped the flag, and ends only when a second thread's first kernel has set it.
// ENV: FAKE_HSA_ORDERED_COPIES=1 CUDA_MODULE_LOADING=EAGER
#include <assert.h>
#include <pthread.h>
#include <unistd.h>

static int flag;

static void *set_flag(void *unused) {
  usleep(300000);
#pragma omp target map(flag)
#pragma omp atomic write
  flag = 1;
  return unused;
}

int main(void) {
  pthread_t thread;
  int result = 0;
#pragma omp target
  ;
  pthread_create(&thread, NULL, set_flag, NULL);
#pragma omp target map(flag, result)
  {
    for (int seen = 0; !seen;) {
#pragma omp atomic read
      seen = flag;
    }
    result = 42;
  }
  pthread_join(thread, NULL);
  assert(result == 42);
}
