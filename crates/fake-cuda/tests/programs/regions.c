// Prints the driver calls that the runtime makes for each kind of region, once it is warm.
// They are CUDA's, or with any argument HSA's.
#include <assert.h>
#include <dlfcn.h>
#include <stdio.h>

static unsigned long (*call_count)(const char *);

#define COUNT(name, ...) do { \
    unsigned long before = 0; \
    for (int run = 0; run < 2; run++) { \
      before = call_count(NULL); \
      __VA_ARGS__ \
    } \
    printf("%s %lu\n", name, call_count(NULL) - before); \
  } while (0)

struct row { int length; double *values; };
#pragma omp declare mapper(struct row r) map(r, r.values[:r.length])

double a[32], b[32], c[32], d[32], e[32], f[32], g[32], h[32], sum, matrix[2000][2], values[100][8];
struct row rows[100];

int main(int count, char **words) {
  if (count > 1)
    call_count = dlsym(dlopen("libhsa-runtime64.so.1", RTLD_NOW), "fake_hsa_call_count");
  else
    call_count = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "fake_cuda_call_count");
  struct { double v[12]; } p = {{1}}, q = {{2}};
  for (int i = 0; i < 100; i++) rows[i] = (struct row){8, values[i]};

  COUNT("empty", _Pragma("omp target") { __asm__ volatile(""); });
#pragma omp target data map(a, b, c, d, e, f, g, h)
  COUNT("present", _Pragma("omp target") { a[0] += 1 + b[1] + c[2] + d[3] + e[4] + f[5] + g[6] + h[7]; });
  COUNT("small_maps", _Pragma("omp target map(to : b, c) map(a, sum)") { a[0] += 1 + b[0], sum += c[0]; });
#pragma omp target data map(h)
  COUNT("reduction", _Pragma("omp target teams distribute parallel for reduction(+ : sum)")
        for (int i = 0; i < 1000; i++) sum += 1 + h[i % 32];);
#pragma omp target data map(sum)
  COUNT("firstprivate", _Pragma("omp target firstprivate(p, q) map(sum)") { sum += p.v[0] + q.v[0]; });
#pragma omp target data map(matrix)
  COUNT("strided", { _Pragma("omp target update to(matrix[0:1000:2][0:1])") });
  COUNT("mapper", _Pragma("omp target map(rows[:100])") for (int i = 0; i < 100; i++) rows[i].values[7] += i;);
  assert(a[0] == 4 && sum == 2006 && values[99][7] == 198);
}
