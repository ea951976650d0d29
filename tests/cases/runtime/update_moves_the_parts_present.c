// An update of a whole array moves those sections of it that are mapped, and no more.
#include <assert.h>

int main(void) {
  int values[8] = {0}, *low = values + 1, *high = values + 5;
#pragma omp target data map(to : low[0 : 2], high[0 : 2])
  {
    for (int i = 0; i < 8; i++)
      values[i] = 1;
#pragma omp target update from(values)
  }
  for (int i = 0; i < 8; i++)
    assert(values[i] == (i != 1 && i != 2 && i != 5 && i != 6));
}
