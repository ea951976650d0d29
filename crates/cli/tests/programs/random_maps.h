// What the generated mapping programs share. Each prints the first step at which it differs from the model.
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SIZE = 32, VARIABLES = 3 };
// With gaps, so that no variable ends where the next begins.
static _Alignas(64) unsigned char v0[SIZE], v1[SIZE], v2[SIZE];
static unsigned char *const variables[] = {v0, v1, v2};

// Each text has two characters for each byte: hex digits, "??" if it is not defined, or "--" if it is absent.
static void expect(const char *step, const char *host, const char *device) {
  for (int at = 0; at < VARIABLES * SIZE; at++, host += 2, device += 2) {
    unsigned char *byte = &variables[at / SIZE][at % SIZE], copy = 0, wanted;
    void *mapped = omp_get_mapped_ptr(byte, 0);
    if (mapped) omp_target_memcpy(&copy, mapped, 1, 0, 0, omp_get_initial_device(), 0);
    const char *wrong = !mapped != (*device == '-') ? "presence" : NULL;
    if (!wrong && sscanf(host, "%2hhx", &wanted) == 1 && wanted != *byte) wrong = "host";
    if (!wrong && mapped && sscanf(device, "%2hhx", &wanted) == 1 && wanted != copy) wrong = "device";
    if (wrong) printf("%s of v%d[%d] after %s\n", wrong, at / SIZE, at % SIZE, step), exit(1);
  }
}

static int run_all(void (*const *programs)(void)) {
  int status, failed = 0;
  for (; *programs; programs++) {
    if (!fork()) (*programs)(), exit(0);
    wait(&status);
    failed |= status != 0;
  }
  return failed;
}
