// Counts the program's messages in steady state, through counter.c.
#include <assert.h>
#include <dlfcn.h>
#include <omp.h>

enum { LARGE = 40 << 20 };

#define TEN(each, name) each(name##0) each(name##1) each(name##2) each(name##3) each(name##4) \
                        each(name##5) each(name##6) each(name##7) each(name##8) each(name##9)
#define GLOBAL(name) int name;
#pragma omp begin declare target
TEN(GLOBAL, a) TEN(GLOBAL, b) TEN(GLOBAL, c) TEN(GLOBAL, d) TEN(GLOBAL, e)
#pragma omp end declare target

int main(void) {
  long *sent = dlsym(0, "messages_sent"), *received = dlsym(0, "messages_received");
  for (int round = 0; round < 3; round++) {
    *sent = *received = 0;
    int a[100] = {round}, b[100], sum = 1;
#pragma omp target map(to : a) map(from : b) map(tofrom : sum)
    b[99] = a[0], sum += a[0];
    assert(b[99] == round && sum == 1 + round && (round == 0 || (*sent == 1 && *received == 1)));
    // Loading the image takes no message for each global.
    assert(*sent < 30);

    char *here = omp_target_alloc(LARGE, 0), *there = omp_target_alloc(LARGE, 1);
    omp_target_free(omp_target_alloc(100, 0), 0);
    assert(round == 0 || *sent == 1);
    // The data does not pass through the program, which only tells the two workers.
    *sent = *received = 0;
    assert(omp_target_memcpy(there, here, LARGE, 0, 0, 1, 0) == 0 && *sent == 2 && *received == 2);
    omp_target_free(here, 0), omp_target_free(there, 1);
  }
}
