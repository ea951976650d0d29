// Far more nowait regions than libomp has helper threads are under way together: each kernel waits until all
// have begun. Meanwhile a chain of short constructs goes on, and it is what lets them end.
#include <assert.h>
#include <fcntl.h>
#include <omp.h>
#include <sys/stat.h>
#include <unistd.h>

enum { REGIONS = 40, LINKS = 20 };

// The workers are on this machine, so a file's length can count.
static long arrive(int count) {
  struct stat facts;
  int file = open("arrivals", O_WRONLY | O_CREAT | O_APPEND, 0600);
  write(file, "x", count), fstat(file, &facts), close(file);
  return facts.st_size;
}

int main(void) {
  int devices = omp_get_num_devices(), ran_on[REGIONS], chain = 0;
  struct { int by[3]; } scale = {{0, 0, 100}};
  unlink("arrivals");
  for (int i = 0; i < REGIONS; i++) {
#pragma omp target device(i % devices) firstprivate(scale) map(from : ran_on[i : 1]) nowait
    {
      for (long seen = arrive(1); seen < REGIONS + LINKS; seen = arrive(0))
        usleep(20000);
      ran_on[i] = omp_get_device_num() + scale.by[2] * i;
    }
  }
  while (arrive(0) < REGIONS)
    usleep(10000);
  for (int i = 0; i < LINKS; i++) {
#pragma omp target enter data device(i % devices) map(to : chain) depend(inout : chain) nowait
#pragma omp target device(i % devices) map(present, alloc : chain) depend(inout : chain) nowait
    chain = 2 * chain + 1, arrive(1);
#pragma omp target exit data device(i % devices) map(from : chain) depend(inout : chain) nowait
  }
#pragma omp taskwait
  assert(chain == (1 << LINKS) - 1);
  for (int i = 0; i < REGIONS; i++)
    assert(ran_on[i] == i % devices + 100 * i);
}
