// Registers copies of this program's image by hand, altered in one way each. An image that no device
// can run is described, and the good one among several is found.
// RUN: bitcode FAILS: no image for this device: it holds LLVM bitcode
// RUN: arm FAILS: it holds an image for AArch64 CPUs
// RUN: cut FAILS: cannot be loaded: it is a damaged image \(a segment lies outside
// RUN: garbage FAILS: damaged image \(it starts with the bytes
// RUN: unnamed FAILS: lacks the kernel absent
// RUN: unregistered FAILS: belongs to no registered image
// RUN: requires FAILS: source files of .* disagree about 'requires unified_shared_memory'
// RUN: several
// ENV: OMP_TARGET_OFFLOAD=default
#include "by_hand.h"

int main(int argc, char **argv) {
  if (argc > 2) {
#pragma omp target
    exit(0);
  }
  static char token;
  struct Image images[] = {own_image(), own_image()};
  struct Entry entries[] = {{0, 1, 1, 0, &token, ASKED("unnamed") ? "absent" : kernel_name(images[1])},
                            {0, 1, 1, 0x10, NULL, "", .data = 1},
                            {0, 1, 1, 0x10, NULL, "", .data = ASKED("requires") ? 8 : 1}};
  if (ASKED("bitcode")) memcpy(images[0].start, "BC\xc0\xde", 4);
  if (ASKED("arm") || ASKED("several")) ((Elf64_Ehdr *)images[0].start)->e_machine = EM_AARCH64;
  if (ASKED("cut")) images[0].end = images[0].start + 1000;
  if (ASKED("garbage")) memset(images[0].start, 9, 64);
  struct Descriptor descriptor = {ASKED("several") ? 2 : 1, images, entries, entries + 3};
  if (!ASKED("unregistered")) __tgt_register_lib(&descriptor);
  __tgt_target_kernel(NULL, 0, -1, 0, &token, &(struct Launch){3});
  assert(!"the kernel ends the program, or an error does");
}
