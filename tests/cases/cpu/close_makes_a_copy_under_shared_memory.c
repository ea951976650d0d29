// Under unified shared memory only `close` gives data a copy on the device.
#include <assert.h>
#include <stdint.h>

#pragma omp requires unified_shared_memory

int main(void) {
  int plain[4] = {1}, near[4] = {1};
  uintptr_t addresses[2];
#pragma omp target data map(to : plain) map(close, tofrom : near)
  {
#pragma omp target
    addresses[0] = (uintptr_t)plain, addresses[1] = (uintptr_t)near, plain[0] = near[0] = 2;
    assert(addresses[0] == (uintptr_t)plain && plain[0] == 2);
    assert(addresses[1] != (uintptr_t)near && near[0] == 1);
  }
  assert(near[0] == 2);
}
