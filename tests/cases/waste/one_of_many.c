// One line sends ten arrays, of which one never changes. A global is fetched twice.
// SAYS: duplicate transfer: data\[:N\] [^\n]* 9 times
// SAYS: duplicate transfer: result [^\n]* 1 time,[^\n]*\n[^\n]*already fetched
// NEVER: round trip|allocation|unused
enum { N = 1 << 8, ARRAYS = 10, STEPS = 10 };
static double fields[ARRAYS][N];
double result[N];
#pragma omp declare target enter(result)

static void send(double *data) {
#pragma omp target update to(data[:N])
}

int main(void) {
#pragma omp target data map(alloc : fields)
  for (int step = 0; step < STEPS; step++) {
    for (int array = 0; array < ARRAYS; array++) fields[array][0] = array * step, send(fields[array]);
#pragma omp target
    result[0] += fields[1][0];
  }
#pragma omp target update from(result)
#pragma omp target update from(result)
  return result[0] != 45;
}
