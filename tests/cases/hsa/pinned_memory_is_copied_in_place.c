// Memory that is pinned already takes one copy each way and no new lock, whoever pinned it. Other large
// ranges are locked while they are copied, or staged if that fails.
// ENV: FAKE_HSA_FAIL=hsa_amd_memory_lock:5+:4104
#include "driver.h"
#include <hsa/hsa_ext_amd.h>

void *llvm_omp_target_alloc_host(size_t, int), *llvm_omp_target_lock_mem(void *, size_t, int);
void llvm_omp_target_unlock_mem(void *, int);
enum { BYTES = 2 << 20 };

static void offload(char *bytes, int copies, int locks) {
  long before = COUNTER("copies"), locked = CALLS("hsa_amd_memory_lock");
  bytes[BYTES - 1] = 1;
#pragma omp target map(bytes[1 : BYTES - 1])
  bytes[BYTES - 1] += 1;
  assert(bytes[BYTES - 1] == 2);
  assert(copies < 0 || (COUNTER("copies") - before == copies && CALLS("hsa_amd_memory_lock") - locked == locks));
}

int main(void) {
  char *pinned = llvm_omp_target_alloc_host(BYTES, 0), *plain = malloc(BYTES), *foreign = malloc(BYTES);
  void *alias;
  offload(pinned, -1, 0);
  offload(pinned, 2, 0);
  offload(plain, 2, 2);
  assert(llvm_omp_target_lock_mem(plain, BYTES, 0) && !HSA(hsa_amd_memory_lock)(foreign, BYTES, NULL, 0, &alias));
  offload(plain, 2, 0);
  offload(foreign, 2, 0);
  llvm_omp_target_unlock_mem(plain, 0);
  assert(COUNTER("locks") == 1);
  offload(plain, 8, 2);
}
