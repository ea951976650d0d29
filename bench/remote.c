// Remote devices, and with -DBARE the same traffic in plain MPI. Prints a name and a time in seconds per line.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { SMALL = 8, TRIPS = 20, BATCHES = 500, LARGE = 256 << 20, REPEATS = 5, NAP_US = 250000 };

static double seconds(clockid_t clock) {
  struct timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

static void check(int holds) {
  if (!holds)
    fputs("the result is wrong\n", stderr), abort();
}

// The least of several batches, the first of which warms up. Without a name it prints nothing.
#define MEASURE(name, batches, count, ...)                                                                        \
  do {                                                                                                            \
    double least = 1e9;                                                                                           \
    for (int batch = 0; batch < (batches); batch++) {                                                             \
      double start = seconds(CLOCK_MONOTONIC);                                                                    \
      for (int turn = 0; turn < (count); turn++) {                                                                \
        __VA_ARGS__;                                                                                              \
      }                                                                                                           \
      double each = (seconds(CLOCK_MONOTONIC) - start) / (count);                                                 \
      least = batch > 0 && each < least ? each : least;                                                           \
    }                                                                                                             \
    if (*(name))                                                                                                  \
      printf("%s %.9f\n", name, least);                                                                           \
  } while (0)

static char *large_buffer(void) {
  char *data = aligned_alloc(2 << 20, LARGE);
  return memset(data, 1, LARGE);
}

#ifdef BARE
#include <mpi.h>

static void trip(int rank, void *data, int out, int back) {
  int sent = rank ? back : out, received = rank ? out : back;
  if (rank == 0)
    MPI_Send(data, sent, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
  MPI_Recv(data, received, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  if (rank == 1)
    MPI_Send(data, sent, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
}

int main(int count, char **words) {
  int rank;
  MPI_Init(&count, &words);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  char *data = large_buffer();
  MEASURE(rank ? "" : "empty", BATCHES, TRIPS, trip(rank, data, 8, 8));
  MEASURE(rank ? "" : "small_maps", BATCHES, TRIPS, trip(rank, data, 8, 8));
  MEASURE(rank ? "" : "upload", REPEATS, 1, trip(rank, data, LARGE, 0));
  MEASURE(rank ? "" : "download", REPEATS, 1, trip(rank, data, 0, LARGE));
  check(data[LARGE - 1] == 1);
  // MPICH over TCP can hang unless the ranks end together.
  MPI_Barrier(MPI_COMM_WORLD);
  usleep(100000);
  MPI_Finalize();
}
#else
#include <omp.h>

static void empty_region(void) {
#pragma omp target
  {}
}

static void small_maps(double *sum) {
  double a[SMALL] = {1}, b[SMALL] = {2}, c[SMALL];
#pragma omp target map(to : a, b) map(from : c)
  for (int i = 0; i < SMALL; i++)
    c[i] = a[i] + b[i];
  *sum += c[0];
}

static void one_worker(void) {
  double sum = 0;
  MEASURE("empty", BATCHES, TRIPS, empty_region());
  MEASURE("small_maps", BATCHES, TRIPS, small_maps(&sum));
  check(sum == 3.0 * BATCHES * TRIPS);
  MEASURE("alloc_free", BATCHES, TRIPS, omp_target_free(omp_target_alloc(64 << turn % 16, 0), 0));
  char *data = large_buffer(), *far = omp_target_alloc(LARGE, 0);
  int host = omp_get_initial_device();
  MEASURE("upload", REPEATS, 1, omp_target_memcpy(far, data, LARGE, 0, 0, 0, host));
  data[LARGE - 1] = 0;
  MEASURE("download", REPEATS, 1, omp_target_memcpy(data, far, LARGE, 0, 0, host, 0));
  check(data[LARGE - 1] == 1);
}

// One region for each device. They are spread over `devices`, and each device takes one at a time.
static void naps(int devices, int microseconds) {
  int count = omp_get_num_devices(), *ran = calloc(count, sizeof *ran);
  for (int i = 0; i < count; i++) {
#pragma omp target device(i % devices) map(from : ran[i : 1]) depend(inout : ran[i % devices]) nowait
    ran[i] = microseconds == 0 || usleep(microseconds) == 0;
  }
#pragma omp taskwait
  for (int i = 0; i < count; i++)
    check(ran[i]);
  free(ran);
}

int main(int count, char **words) {
  int devices = omp_get_num_devices();
  if (count == 1)
    return one_worker(), 0;
  MEASURE("burst", 4 * REPEATS, 1, naps(devices, 0));
  if (!strcmp(words[1], "naps"))
    MEASURE("naps_on_one", 2, 1, naps(1, batch ? NAP_US : 0));
  MEASURE("naps_on_all", REPEATS, 1, naps(devices, NAP_US));
}
#endif
