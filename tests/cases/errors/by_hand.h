// Registers images and launches kernels as a compiler's code does. Include it first.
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
