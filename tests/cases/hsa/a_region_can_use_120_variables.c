// Past that limit every thread fails alike, and the reason is given once.
// RUN: 120
// RUN: 121 FAILS: a parallel region uses 121 outer variables, and can use 120
// NEVER: outer variables.*outer variables
#include <assert.h>
#include <stdlib.h>

#define TEN(f, n) f(n##0) f(n##1) f(n##2) f(n##3) f(n##4) f(n##5) f(n##6) f(n##7) f(n##8) f(n##9)
#define FORTY(f, n) TEN(f, n##0) TEN(f, n##1) TEN(f, n##2) TEN(f, n##3)
#define ALL(f) FORTY(f, a) FORTY(f, b) FORTY(f, c)
#define DECLARE(name) int name[1] = {0};
#define SET(name) name[0] = 1;
#define ADD(name) +name[0]

int main(int count, char **words) {
  ALL(DECLARE) DECLARE(more)
  if (atoi(words[1]) == 120) {
#pragma omp target parallel num_threads(4)
    { ALL(SET) }
  } else {
#pragma omp target parallel num_threads(4)
    { ALL(SET) SET(more) }
  }
  assert(ALL(ADD) == 120);
}
