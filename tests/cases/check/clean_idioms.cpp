// The two copies differ, or each side writes, and yet nothing stale is read.
// NEVER: error
#include <cassert>
#include <cstdlib>
#include <numeric>
#include <omp.h>
#include <stdexcept>
#include <thread>
#include <vector>

extern "C" void *llvm_omp_target_alloc_host(size_t, int);
extern "C" void llvm_omp_target_free_host(void *, int);

constexpr int n = 700;

#pragma omp begin declare target
int twice(int value) { return 2 * value; }
int (*operation)(int) = twice;
int table[4] = {1, 2, 3, 4}, *second = &table[1];
double scale;
#pragma omp end declare target

struct Field {
  int length;
  double *cells;
};

void globals() {
  scale = 3;
#pragma omp target update to(scale)
  int result;
#pragma omp target map(from : result)
  result = operation(*second) * scale;
  assert(result == 12);
}

void deep_copy_by_hand() {
  std::vector<double> cells(n, 1);
  Field field{n, cells.data()};
  int device = omp_get_default_device();
  auto on_device = static_cast<double *>(omp_target_alloc(n * sizeof(double), device));
  omp_target_memcpy(on_device, field.cells, n * sizeof(double), 0, 0, device, omp_get_initial_device());
  double total = 0;
#pragma omp target data map(to : field)
  {
#pragma omp target is_device_ptr(on_device)
    field.cells = on_device;
    field.cells[0] = 5;
#pragma omp target map(tofrom : total)
    for (int i = 0; i < field.length; i++) total += field.cells[i];
  }
  assert(total == n && field.cells[0] == 5);
  omp_target_free(on_device, device);
}

void same_values_on_both_sides() {
  int steps = 0, seen = 0;
#pragma omp target data map(to : steps)
  for (int step = 1; step < 4; step++) {
#pragma omp target map(alloc : steps) map(tofrom : seen)
    seen += steps++;
    *static_cast<volatile int *>(&steps) = step;
    assert(*static_cast<volatile int *>(&steps) == step);
  }
  assert(seen == 3);
}

void halves_on_two_devices() {
  std::vector<int> values(n, 1);
  int *all = values.data();
  auto work = [=](int device) {
    int first = device * n / 2;
#pragma omp target map(alloc : all[:n]) device(device)
    for (int i = first; i < first + n / 2; i++) all[i] += device + 1;
#pragma omp target update from(all[first : n / 2]) device(device)
#pragma omp target exit data map(release : all[:n]) device(device)
  };
  for (int device : {0, 1}) {
#pragma omp target enter data map(to : all[:n]) device(device)
  }
  std::thread other(work, 1);
  work(0);
  other.join();
  assert(std::accumulate(values.begin(), values.end(), 0) == 5 * n / 2);
}

void memory_that_both_reach() {
  auto flag = static_cast<int *>(llvm_omp_target_alloc_host(sizeof(int), 0));
  *flag = 1;
#pragma omp target is_device_ptr(flag)
  *flag += 1;
  assert(*flag == 2);
  llvm_omp_target_free_host(flag, 0);
}

int main() {
  try {
    globals();
    deep_copy_by_hand();
    same_values_on_both_sides();
    halves_on_two_devices();
    memory_that_both_reach();
    throw std::runtime_error("done");
  } catch (const std::runtime_error &) {
    return 0;
  }
  return 1;
}
