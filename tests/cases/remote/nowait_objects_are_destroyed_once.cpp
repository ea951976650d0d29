// A task that libomp puts aside has its objects destroyed each time, so a region with some must not be.
#include <atomic>
#include <cassert>
#include <omp.h>
#include <unistd.h>

static std::atomic<int> alive;

struct Counted {
  int value;
  Counted(int value) : value(value) { count(1); }
  Counted(const Counted &other) : value(other.value) { count(1); }
  ~Counted() { count(-1); }
  static void count(int change) {
    if (omp_is_initial_device())
      alive += change;
  }
};

int main() {
  int seen[12];
  Counted object(100);
  for (int i = 0; i < 12; i++) {
#pragma omp target device(i % omp_get_num_devices()) firstprivate(object) map(from : seen[i : 1]) nowait
    usleep(30000), seen[i] = object.value + i;
  }
#pragma omp taskwait
  assert(alive == 1);
  for (int i = 0; i < 12; i++)
    assert(seen[i] == 100 + i);
}
