// Two things that only some compilers emit: a vtable's entry ties the host's table to the device's, and a
// `<<<...>>>` launch hands its configuration over and passes its parameters packed.
// SINCE: 20, whose runtime first had the launch calls
// UNTIL: 22, after which kernels take their arguments in another way
#include "../errors/by_hand.h"
#include <omp.h>

struct Dim3 { unsigned x, y, z; };
unsigned __llvmPushCallConfiguration(struct Dim3, struct Dim3, size_t, void *);
unsigned __llvmPopCallConfiguration(struct Dim3 *, struct Dim3 *, size_t *, void **);
unsigned llvmLaunchKernel(void *, struct Dim3, struct Dim3, void *, size_t, void *);

#pragma omp begin declare target
long slots[2] = {7, 8}, *table = slots;
#pragma omp end declare target

int main(int argc, char **argv) {
  long result = 0, *target = &result, host_table[2];
  if (argc > 2) {
#pragma omp target is_device_ptr(target)
    *target = table[1];
  }
  static char token;
  struct Image image = own_image();
  struct Entry entries[] = {{0, 1, 1, 0, &token, kernel_name(image)}, {0, 1, 1, 0x20, host_table, "table", 16}};
  __tgt_register_lib(&(struct Descriptor){1, &image, entries, entries + 2});
  assert(*(long *)omp_get_mapped_ptr(&host_table[1], 0) == 8);

  struct Dim3 grid, block;
  size_t shared;
  void *stream, *parameters[] = {NULL, target}, *packed[] = {(void *)sizeof parameters, parameters, NULL};
  assert(!__llvmPushCallConfiguration((struct Dim3){1, 2, 3}, (struct Dim3){4, 5, 6}, 0, NULL));
  assert(!__llvmPopCallConfiguration(&grid, &block, &shared, &stream) && grid.z == 3 && block.x == 4);
  assert(!llvmLaunchKernel(&token, grid, block, packed, shared, stream) && result == 8);
}
