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
#define _GNU_SOURCE
#include <assert.h>
#include <elf.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ASKED(name) (!strcmp(argv[1], name))

struct Entry { uint64_t zero; uint16_t version, kind; uint32_t flags; void *address; const char *name; uint64_t size, data, spare; };
struct Image { char *start, *end; struct Entry *first, *last; };
struct Descriptor { int count; struct Image *images; struct Entry *first, *last; };
struct Launch { uint32_t version, count; void *arrays[6]; uint64_t trips, flags; uint32_t sizes[7]; };
void __tgt_register_lib(struct Descriptor *);
int __tgt_target_kernel(void *, int64_t, int, int, void *, struct Launch *);

// The image is the second ELF file in this program's own.
static struct Image own_image(void) {
  char *bytes = calloc(1, 1 << 20);
  size_t length = fread(bytes, 1, 1 << 20, fopen("/proc/self/exe", "r"));
  char magic[] = {0x7f, 'E', 'L', 'F', 2, 1, 1}, *start = bytes;
  do start = memmem(start + 1, length - (start + 1 - bytes), magic, sizeof magic);
  while (((Elf64_Ehdr *)start)->e_shentsize != sizeof(Elf64_Shdr));
  Elf64_Ehdr *header = (Elf64_Ehdr *)start;
  return (struct Image){start, start + header->e_shoff + header->e_shnum * sizeof(Elf64_Shdr)};
}

static const char *kernel_name(struct Image image) {
  return memmem(image.start, image.end - image.start, "__omp_offloading_", 17);
}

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
