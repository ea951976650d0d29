// A global's destructor runs on the device at exit, and finds what the last kernel left.
// GPU FLAGS: -O0 -gline-tables-only
// SAYS: ends at 6
#include <cstdio>
#include <unistd.h>

#pragma omp begin declare target
struct Counter {
  int value;
  Counter() : value(5) {}
  ~Counter() { printf("ends at %d\n", value); }
} counter;
#pragma omp end declare target

int main() {
  dup2(2, 1);
#pragma omp target
  counter.value += 1;
}
