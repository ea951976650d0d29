// A global, a mailbox, a small map and a streamed one. It exits with 3 if a value is wrong.
#include <stdio.h>

enum { LARGE = 2500000 };
char large[LARGE];
int global = 5;
#pragma omp declare target(global)

int main(void) {
  int small = 1;
  large[LARGE - 1] = 2;
#pragma omp target map(small, large)
  printf("%d\n", large[0] = small += global + large[LARGE - 1]++);
  return small == 8 && large[0] == 8 && large[LARGE - 1] == 3 ? 0 : 3;
}
