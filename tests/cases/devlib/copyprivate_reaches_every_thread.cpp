// Wherever the variables are, whatever the team's size, and in more teams than take turns at once.
// ENV: OUTBOARD_CPU_THREAD_LIMIT=256 LIBOMPTARGET_HEAP_SIZE=32M
#include <cassert>
#include <omp.h>

#pragma omp begin declare target
struct Owner {
  int *value = nullptr;
  Owner &operator=(const Owner &other) {
    int copy = *other.value;
    delete value;
    value = new int(copy);
    return *this;
  }
  ~Owner() { delete value; }
};

// Taking its address moves a variable off the stack.
[[gnu::noinline]] static void set(long *variable, long value) { *variable = value; }

static bool all_arrive(int seed) {
  char small = 0;
  double row[100];
  long escaped = 0;
  Owner owner;
#pragma omp single copyprivate(small, escaped, row, owner)
  {
    small = seed, owner.value = new int(seed + 1);
    set(&escaped, seed + 2);
    for (int i = 0; i < 100; i++) row[i] = seed + i;
  }
  return small == seed && *owner.value == seed + 1 && escaped == seed + 2 && row[0] == seed && row[99] == seed + 99;
}
#pragma omp end declare target

int main() {
  int right = 0, all = 0;
#pragma omp target teams num_teams(10) map(right, all)
  for (int threads = 1; threads < 40; threads += 36) {
#pragma omp parallel num_threads(threads)
    {
      bool is_right = all_arrive(threads + omp_get_team_num());
#pragma omp atomic
      right += is_right;
#pragma omp atomic
      all++;
    }
  }
  assert(right == all && all > 2);

  int sum = 0, threads = 0;
#pragma omp target parallel num_threads(64) reduction(+ : sum, threads)
  {
    int value = -1;
    for (int round = 0; round < 3; round++) {
#pragma omp single copyprivate(value)
      value = round + 1;
      sum += value;
    }
    threads++;
  }
  assert(threads > 1 && sum == 6 * threads);
}
