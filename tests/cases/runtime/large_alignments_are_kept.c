// Mapped and firstprivate objects keep alignments up to a page.
#include <assert.h>
#include <stdint.h>

struct Page { _Alignas(4096) char bytes[4096]; };
struct Line { _Alignas(512) char bytes[3]; };

int main(void) {
  char odd[3] = {1};
  _Alignas(128) int small = 2;
  struct Page page = {{3}};
  struct Line line = {{4}}, own = {{5}};
  volatile uintptr_t seen[4];
#pragma omp target map(to : odd, small, page, line) firstprivate(own) map(from : seen)
  seen[0] = (uintptr_t)&small, seen[1] = (uintptr_t)&page, seen[2] = (uintptr_t)&line, seen[3] = (uintptr_t)&own;
  assert(seen[0] % 128 == 0 && seen[1] % 4096 == 0 && seen[2] % 512 == 0 && seen[3] % 512 == 0);
}
