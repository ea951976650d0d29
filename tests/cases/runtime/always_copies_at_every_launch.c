// Repeated launches on present data still copy, and skip a pointer that is attached in between.
#include <assert.h>

struct holder { long before, *pointer, after; };

static void add(struct holder *holder, long *sum, int follows) {
#pragma omp target map(always, to : holder[:1]) map(sum[:1])
  *sum += holder->before + holder->after + (follows ? *holder->pointer : 0);
}

int main(void) {
  long sum = 0, pointee = 1000;
  struct holder holder = {0, &pointee, 0};
#pragma omp target data map(sum) map(to : holder)
  {
    for (int round = 1; round <= 4; round++) holder.before = round, add(&holder, &sum, 0);
#pragma omp target enter data map(to : holder.pointer[:1])
    pointee = -1;
    for (int round = 1; round <= 4; round++) holder.after = round, add(&holder, &sum, 1);
  }
  assert(sum == 10 + 16 + 10 + 4000);
}
