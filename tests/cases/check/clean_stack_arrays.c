// Sections fill their stack arrays exactly, also while the frame has pushed arguments for a call.
// FLAGS: -O2
// NEVER: error
#include <complex.h>

// These two take the place of the C library's, which must not upset the checker.
void connect(void) { __builtin_trap(); }
__attribute__((noinline)) void send(long a, long b, long c, long d, long e, long f, int *values, long count) {
#pragma omp target enter data map(to : values[:count + a + b + c + d + e + f])
#pragma omp target exit data map(from : values[:count])
}

int main(void) {
  int small[4] = {0}, medium[8] = {0}, large[100] = {0};
  double complex phase = 0;
#pragma omp target data map(small, medium, large, phase)
  {
#pragma omp target update to(large[60:40], medium[4:4])
  }
  send(0, 0, 0, 0, 0, 0, large, 100);
  send(0, 0, 0, 0, 0, 0, medium, 8);
  {
    int first[16] = {0};
    send(0, 0, 0, 0, 0, 0, first, 16);
  }
  int count = 64, sized[64] = {0};
  send(0, 0, 0, 0, 0, 0, sized, count);
}
