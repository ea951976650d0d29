// Launches of one reduction kernel from several threads each have their own buffer and counters.
#include <assert.h>

int main(void) {
#pragma omp parallel for num_threads(4)
  for (int round = 0; round < 12; round++) {
    long sum = round, count = 300 + 100 * round;
#pragma omp target teams distribute parallel for reduction(+ : sum) num_teams(1 + 3 * round) thread_limit(32)
    for (long i = 0; i < count; i++)
      sum += i;
    assert(sum == round + count * (count - 1) / 2);
  }
}
