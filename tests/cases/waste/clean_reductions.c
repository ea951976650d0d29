// A reduction's scalar is mapped anew in every step, and two arrays hold the same values.
// NEVER: duplicate transfer|round trip|repeated allocation|unused allocation|unused transfer
// SAYS: No waste was found
enum { N = 1 << 12, STEPS = 20 };
static double left[N], right[N];

int main(void) {
  double total = 0;
  for (int i = 0; i < N; i++) left[i] = right[i] = 1;
#pragma omp target data map(to : left, right)
  for (int step = 0; step < STEPS; step++) {
    double sum = 0;
#pragma omp target teams distribute parallel for reduction(+ : sum) map(tofrom : sum)
    for (int i = 0; i < N; i++) sum += left[i] * right[i];
    total += sum;
  }
  return total != N * STEPS;
}
