// Scenes for a GPU driver that fails. A routine that reports an error is called again, and whatever
// completes must be right. Standard output tells from which driver call a scene is new, and of each refusal.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <omp.h>

extern "C" {
void *llvm_omp_target_alloc_host(size_t, int);
void llvm_omp_target_free_host(void *, int);
void *llvm_omp_target_lock_mem(void *, size_t, int);
int llvm_omp_target_unlock_mem(void *, int);
}

#define CHECK(claim) ((claim) ? 0 : (printf("wrong: %s\n", #claim), exit(3), 0))
#define UNTIL(success) \
  for (int attempt = 0; !(success); attempt++) \
    if (puts("refused"), attempt == 1) exit(2)

#pragma omp begin declare target
struct Tally {
  volatile int count;
  Tally() { count = 5; }
  ~Tally() { count = 0; }
} tally;
#pragma omp end declare target

static unsigned long (*call_count)(const char *);
static int host;

static void begin() { printf("from %lu\n", call_count(nullptr)); }

static void first_region() {
  int seen = 0;
#pragma omp target map(seen)
  seen += ++tally.count;
  CHECK(seen == 6);
}

static void regions() {
  static int small[32], matrix[100][2];
  struct { int values[30]; } copied = {{1}};
  int sum = 0;
#pragma omp target teams distribute parallel for reduction(+ : sum) firstprivate(copied) map(small) num_teams(2)
  for (int i = 0; i < 32; i++) sum += small[i] += i + copied.values[0];
  CHECK(sum == 528 && small[31] == 32);
#pragma omp target data map(to : matrix)
  {
    matrix[98][0] = 7;
#pragma omp target update to(matrix[0 : 50 : 2][0 : 1])
#pragma omp target
    matrix[98][1] += matrix[98][0];
#pragma omp target update from(matrix[0 : 50 : 2][1 : 1])
  }
  CHECK(matrix[98][1] == 7);
}

// One size goes in pieces through both halves of the staging memory, and HSA locks the other.
static void large_maps() {
  for (size_t size : (size_t[]){1000 << 10, 1200 << 10}) {
    char *bytes = (char *)malloc(size), *due = (char *)malloc(size);
    for (size_t i = 0; i < size; i += 512) bytes[i] = due[i] = i % 251;
    memcpy(due, bytes, size), due[size - 1]++;
#pragma omp target map(bytes[0 : size])
    bytes[size - 1]++;
    CHECK(!memcmp(bytes, due, size));
  }
}

static void routines() {
  enum { SIZE = 80 << 10 };
  static char plain[SIZE], locked[SIZE];
  char *pinned, *near, *far;
  UNTIL(near = (char *)omp_target_alloc(SIZE, 0));
  UNTIL(!omp_target_associate_ptr(plain, near, SIZE, 0, 0));
  UNTIL(far = (char *)omp_target_alloc(SIZE, 1));
  UNTIL(pinned = (char *)llvm_omp_target_alloc_host(SIZE, 0));
  UNTIL(llvm_omp_target_lock_mem(locked, SIZE, 0));
  // A copy that has failed must not arrive later, with the bytes of its own attempt.
  char value = 0;
  UNTIL((memset(pinned, ++value, SIZE), !omp_target_memcpy(near, pinned, SIZE, 0, 0, 0, host)));
  UNTIL(!omp_target_memcpy(far, near, SIZE, 0, 0, 1, 0));
  omp_target_memset(near, 99, SIZE - 1, 0);
  size_t volume[] = {3, 5}, origin[] = {0, 0}, sizes[] = {8, 7};
  UNTIL(!omp_target_memcpy_rect(far, near, 1, 2, volume, origin, origin, sizes, sizes, 1, 0));
  UNTIL(!omp_target_memcpy(locked, far, SIZE, 0, 0, host, 1));
  UNTIL(!omp_target_memcpy_rect(plain, far, 1, 2, volume, origin, origin, sizes, sizes, host, 1));
  CHECK(locked[18] == 99 && locked[19] == value && locked[SIZE - 1] == value && plain[18] == 99 && !plain[19]);
  UNTIL(!llvm_omp_target_unlock_mem(locked, 0));
  UNTIL(!omp_target_disassociate_ptr(plain, 0));
  omp_target_free(near, 0), omp_target_free(far, 1), llvm_omp_target_free_host(pinned, 0);
  first_region();
}

static void deferred() {
  int left = 1, right = 2, copy = 0;
#pragma omp target enter data map(to : left) depend(out : left) nowait
#pragma omp target map(left) depend(inout : left) nowait
  left += 10;
#pragma omp target map(right) nowait
  right += 20;
#pragma omp taskwait
  void *source = omp_get_mapped_ptr(&left, 0);
  UNTIL(!omp_target_memcpy_async(&copy, source, sizeof copy, 0, 0, host, 0, 0, nullptr));
#pragma omp taskwait
#pragma omp target exit data map(from : left)
  CHECK(left == 11 && right == 22 && copy == 11);
}

static void interop() {
  omp_interop_t object = omp_interop_none;
  int value = 1;
#pragma omp interop init(targetsync : object)
  CHECK(omp_get_interop_ptr(object, omp_ipr_targetsync, nullptr));
#pragma omp parallel num_threads(2)
#pragma omp single
  {
#pragma omp task depend(out : value)
#pragma omp target map(value)
    value++;
#pragma omp interop use(object) depend(inout : value) nowait
  }
#pragma omp interop destroy(object)
  CHECK(value == 2);
}

int main(int, char **words) {
  setvbuf(stdout, nullptr, _IONBF, 0);
  call_count = (decltype(call_count))dlsym(dlopen(words[1], RTLD_NOW), words[2]);
  auto is = [&](const char *scene) { return !strcmp(words[3], scene); };
  if (is("start_and_exit")) return puts("from 0"), first_region(), 0;
  host = omp_get_initial_device();
  if (!is("routines")) first_region();
  begin();
  if (is("regions")) regions();
  if (is("large_maps")) large_maps();
  if (is("routines")) routines();
  if (is("deferred")) deferred();
  if (is("interop")) interop();
  for (int device = 1; device >= 0; device--) {
    if (!omp_pause_resource(omp_pause_hard, device)) continue;
    puts("refused");
    if (device == 0) first_region();
    UNTIL(!omp_pause_resource(omp_pause_hard, device));
  }
}
