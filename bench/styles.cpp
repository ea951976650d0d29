// The ways in which C++ applications offload: lambdas, classes, and loops that were written for a GPU.
// Usage: styles [name...]
#include <vector>

#include "workload.h"

template <class Work> static long repeat(long times, Work work) {
  work();
  start();
  for (long i = 1; i < times; i++) work();
  stop();
  return times - 1;
}

template <class Body> static void for_each(int count, Body body) {
#pragma omp target teams distribute parallel for firstprivate(body)
  for (int i = 0; i < count; i++) body(i);
}

template <class Body> static void once(Body body) {
#pragma omp target
  body();
}

struct Field {
  int size;
  double *values, *changes;

  explicit Field(int size) : size(size), values(new double[size]()), changes(new double[size]()) {
#pragma omp target enter data map(to : this[:1], values[:size], changes[:size])
  }
  ~Field() {
#pragma omp target exit data map(release : values[:size], changes[:size], this[:1])
    delete[] values, delete[] changes;
  }
  void step() {
#pragma omp target
    values[0] += changes[0] + 1;
  }
  double at(int index) {
#pragma omp target update from(values[index : 1])
    return values[index];
  }
};

static long lambda_by_reference() {
  enum { N = 50000 };
  double a[8] = {}, b[8] = {1};
#pragma omp target data map(a, b)
  repeat(N, [&] { once([&] { a[0] += b[0]; }); });
  REQUIRE(a[0] == N);
  return N - 1;
}

static long lambda_in_a_loop() {
  enum { N = 20000, L = 1000 };
  Field field(L);
  auto *on_device = static_cast<double *>(omp_get_mapped_ptr(field.values, omp_get_default_device()));
  repeat(N, [=] { for_each(L, [=](int i) { on_device[i]++; }); });
  REQUIRE(field.at(L - 1) == N);
  return N - 1;
}

static long method() {
  enum { N = 50000 };
  Field field(100);
  repeat(N, [&] { field.step(); });
  REQUIRE(field.at(0) == N);
  return N - 1;
}

static long temporary_object() {
  return repeat(20000, [] {
    Field field(100);
    field.step();
    REQUIRE(field.at(0) == 1);
  });
}

// More blocks than a thread remembers.
static long many_blocks() {
  enum { BLOCKS = 20000, N = 5 * BLOCKS };
  std::vector<Field *> blocks(BLOCKS);
  for (auto &block : blocks) block = new Field(16);
  long next = 0;
  repeat(N, [&] { blocks[next++ * 7919 % BLOCKS]->step(); });
  REQUIRE(blocks[1]->at(0) == N / BLOCKS);
  return N - 1;
}

// Runs a kernel that adds 1 to each of its elements.
static long kernel(long times, int size, void (*launch)(double *, int)) {
  Field field(size);
  repeat(times, [&] { launch(field.values, size); });
#pragma omp taskwait
  stop();
  REQUIRE(field.at(size - 1) == times);
  return times - 1;
}

static long nowait_loop_chain() {
  return kernel(20000, 1000, [](double *a, int size) {
#pragma omp target teams distribute parallel for nowait depend(inout : a[0])
    for (int i = 0; i < size; i++) a[i]++;
  });
}

static long distribute_alone() {
  return kernel(100, 1000, [](double *a, int size) {
#pragma omp target teams distribute
    for (int i = 0; i < size; i++) {
      double limit = a[i];
      for (int k = 0; k < 1000; k++) limit = limit / 2 + 1;
      a[i] += limit > 1;
    }
  });
}

static long rows_of_parallel_loops() {
  return kernel(1000, 100000, [](double *a, int size) {
#pragma omp target teams distribute
    for (int row = 0; row < size / 1000; row++)
#pragma omp parallel for
      for (int i = 0; i < 1000; i++) a[row * 1000 + i]++;
  });
}

static long hundreds_of_threads() {
  return kernel(5000, 10000, [](double *a, int size) {
#pragma omp target teams distribute parallel for num_threads(256)
    for (int i = 0; i < size; i++) a[i]++;
  });
}

static const struct workload workloads[] = {
    WORKLOAD(lambda_by_reference), WORKLOAD(lambda_in_a_loop),       WORKLOAD(method),
    WORKLOAD(temporary_object),    WORKLOAD(many_blocks),            WORKLOAD(nowait_loop_chain),
    WORKLOAD(distribute_alone),    WORKLOAD(rows_of_parallel_loops), WORKLOAD(hundreds_of_threads)};

int main(int argc, char **argv) { return run_workloads(workloads, sizeof workloads / sizeof *workloads, argc, argv); }
