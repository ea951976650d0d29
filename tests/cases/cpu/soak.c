// Mixed regions on 16 threads keep their results, and the process's memory stays flat.
// An argument gives the number of regions, for a longer run by hand.
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

enum { THREADS = 16, PHASES = 10, SLACK_KIB = 4096 };
struct list { int length; long *items; };
#pragma omp declare mapper(struct list l) map(l, l.items[:l.length])

static long table[64];

static long resident_kib(void) {
  long pages = 0;
  FILE *file = fopen("/proc/self/statm", "r");
  fscanf(file, "%*d %ld", &pages);
  fclose(file);
  return pages * 4;
}

// Each kind of region adds 1 to what it gives.
static long region(unsigned kind, unsigned length) {
  long result = 0, *items = calloc(length, sizeof *items);
  int device = kind / 8 % 2;
  switch (kind % 6) {
  case 0:
#pragma omp target map(from : result) map(to : table) device(device)
    result = table[length % 64];
    break;
  case 1:
#pragma omp target map(tofrom : items[:length]) device(device)
    items[length - 1]++;
    result = items[length - 1];
    break;
  case 2: {
    struct list list = {length, items};
#pragma omp target map(list) device(device)
    list.items[0]++;
    result = items[0];
    break;
  }
  case 3: {
    long *block = omp_target_alloc(length * sizeof *block, device);
#pragma omp target is_device_ptr(block) device(device)
    *block = 1;
    omp_target_memcpy(&result, block, sizeof result, 0, 0, omp_get_initial_device(), device);
    omp_target_free(block, device);
    break;
  }
  case 4:
#pragma omp target data map(alloc : items[:length]) device(device)
  {
#pragma omp target firstprivate(table) device(device)
    items[0] = table[3];
#pragma omp target update from(items[:1]) device(device)
  }
    result = items[0];
    break;
  case 5:
#pragma omp target map(always, from : result) map(alloc : table[length % 64:1]) device(device)
    result = 1;
  }
  free(items);
  return result;
}

int main(int argc, char **argv) {
  long each = (argc > 1 ? atol(argv[1]) : 200000) / PHASES, total = 0, settled = 0, last = 0;
  for (int i = 0; i < 64; i++) table[i] = 1;
#pragma omp target enter data map(to : table) device(0)
#pragma omp target enter data map(to : table) device(1)
  for (int phase = 0; phase < PHASES; phase++) {
#pragma omp parallel for num_threads(THREADS) reduction(+ : total)
    for (long i = 0; i < each; i++) {
      unsigned mixed = (phase * each + i) * 2654435761u;
      total += region(mixed >> 20, 1 + (mixed >> 8) % 200);
    }
    last = resident_kib();
    if (phase == 2) settled = last;
  }
  fprintf(stderr, "%ld regions; %ld KiB after 30%% of them, and %ld KiB at the end\n", total, settled, last);
  return total != each * PHASES || last > settled + SLACK_KIB;
}
