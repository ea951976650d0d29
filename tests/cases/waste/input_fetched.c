// An input is mapped both ways by default, in every step.
// SAYS: round trip: weights at \S*input_fetched.c:12:\d+ on device 0: 5 times, 40.0 KiB[^\n]*\n[^\n]*map it with .to.
// SAYS: duplicate transfer: weights [^\n]* 4 times, 32.0 KiB
// SAYS: repeated allocation: weights [^\n]* 4 times
// NEVER: unused|(transfer|trip|allocation): sum
enum { N = 1 << 10, STEPS = 5 };
static double weights[N] = {1};

int main(void) {
  double sum = 0;
  for (int step = 0; step < STEPS; step++) {
#pragma omp target map(tofrom : sum)
    sum += weights[0];
  }
  return sum != STEPS;
}
