// Two pointers whose sections overlap on one construct see one copy, in either order.
#include <assert.h>

int main(void) {
  int values[12] = {[5] = 1}, *inner = values + 4, *outer = values, *tail = values + 6;
#pragma omp target map(tofrom : inner[0 : 2], outer[0 : 8], tail[0 : 6])
  {
    inner[1] += 10;
    tail[5] = tail[1] = outer[5];
    outer[0] = outer[7];
  }
  assert(values[5] == 11 && values[7] == 11 && values[11] == 11 && values[0] == 11);
}
