// RUN: stale FAILS: interop_misuse_is_named.c:\d+.*is not a live interop object
// RUN: device FAILS: interop_misuse_is_named.c:\d+.*there is no device 99
#include <omp.h>
#include <string.h>

int main(int count, char **words) {
  omp_interop_t object = omp_interop_none;
#pragma omp interop init(targetsync : object) device(strcmp(words[1], "device") ? 0 : 99)
  omp_interop_t copy = object;
#pragma omp interop destroy(object)
#pragma omp interop use(copy)
}
