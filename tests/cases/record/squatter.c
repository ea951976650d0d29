// Preloaded into a replay, it takes the addresses at which recorded programs have their device memory.
#include <sys/mman.h>

__attribute__((constructor)) static void squat(void) {
  mmap((void *)0x3a5c90000000, 1L << 36, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}
