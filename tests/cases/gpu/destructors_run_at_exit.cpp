// A global's destructor runs on the device at exit, and finds what the last kernel left.
// SAYS: ends at 6
#include <cstdio>
#include <unistd.h>

#pragma omp begin declare target
struct Counter {
  int value;
  // Volatile, so that the compiler cannot run it.
  Counter() { *(volatile int *)&value = 5; }
  ~Counter() { printf("ends at %d\n", value); }
} counter;
#pragma omp end declare target

int main() {
  dup2(2, 1);
#pragma omp target
  counter.value += 1;
}
