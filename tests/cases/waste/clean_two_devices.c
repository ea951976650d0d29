// Each device gets the table once, and a result moves from one to the other through the host.
// NEVER: duplicate transfer|round trip|repeated allocation|unused allocation|unused transfer
// SAYS: No waste was found
enum { N = 1 << 10 };
static double table[N], state[N];

int main(void) {
  for (int i = 0; i < N; i++) table[i] = i + 1;
  for (int d = 0; d < 2; d++) {
#pragma omp target map(to : table) map(tofrom : state) device(d)
    for (int i = 0; i < N; i++) state[i] += table[i];
  }
  return state[9] != 20;
}
