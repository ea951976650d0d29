// A GPU's driver shuts down in an exit handler. Newer handlers can offload. Older ones can release
// memory, and otherwise are told what to change.
// SAYS: ends with 42
// RUN: release
// RUN: launch FAILS: driver has shut down.*omp_get_num_devices
#include <assert.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int value = 41, launches;
static void *block;

static void newer(void) {
#pragma omp target map(present, always, from : value)
  value += 1;
  fprintf(stderr, "ends with %d\n", value);
}

static void older(void) {
  if (launches) {
#pragma omp target
    printf("too late\n");
  }
#pragma omp target exit data map(delete : value)
  omp_target_free(block, 0);
}

int main(int count, char **words) {
  launches = !strcmp(words[1], "launch");
  atexit(older);
  assert(omp_get_num_devices() > 0);
  atexit(newer);
  block = omp_target_alloc(64 << 20, 0);
#pragma omp target enter data map(to : value)
}
