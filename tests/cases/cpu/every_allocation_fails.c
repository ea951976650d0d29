// Runs itself once for each request that the runtime makes of the system, with that request refused, and then
// with all from that one on refused. Each run must give the right answer and leak nothing, or end with one
// error and keep its output.
// SINCE: 22, one compiler is enough
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <omp.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { LARGE = 1 << 20, ROWS = 1200, MOST_BLOCKS = 64, WRONG = 3 };

static atomic_long requests, mapped_bytes, threads_started;
static void *_Atomic device_blocks[MOST_BLOCKS];

static int is_runtime(void *caller) {
  struct dl_find_object found;
  return !_dl_find_object(caller, &found) && strstr(((char **)found.dlfo_link_map)[1], "libomptarget");
}

static int refuses(void *caller) {
  const char *plan = getenv("REFUSE");
  if (!plan || !is_runtime(caller)) return 0;
  long number = ++requests;
  if (strchr(plan, '+') ? number < atol(plan) : number != atol(plan)) return 0;
  errno = ENOMEM;
  return 1;
}
#define CALLER __builtin_return_address(0)

static void replace_block(void *old, void *new) {
  for (int i = 0; i < MOST_BLOCKS; i++)
    if (atomic_compare_exchange_strong(&device_blocks[i], &(void *){old}, new)) return;
}

void *__libc_malloc(size_t), *__libc_realloc(void *, size_t), *__libc_memalign(size_t, size_t), __libc_free(void *);
void *malloc(size_t bytes) { return refuses(CALLER) ? NULL : __libc_malloc(bytes); }
void *realloc(void *old, size_t bytes) { return refuses(CALLER) ? NULL : __libc_realloc(old, bytes); }
void free(void *block) {
  if (block && (size_t)block % 256 == 0) replace_block(block, NULL);
  __libc_free(block);
}
int posix_memalign(void **block, size_t alignment, size_t bytes) {
  if (refuses(CALLER)) return ENOMEM;
  *block = __libc_memalign(alignment, bytes);
  if (alignment == 256 && is_runtime(CALLER)) replace_block(NULL, *block);
  return 0;
}
void *mmap(void *at, size_t bytes, int access, int flags, int file, off_t offset) {
  if (refuses(CALLER)) return MAP_FAILED;
  if (is_runtime(CALLER)) mapped_bytes += (bytes + 4095) & -4096;
  return (void *)syscall(SYS_mmap, at, bytes, access, flags, file, offset);
}
int munmap(void *at, size_t bytes) {
  if (is_runtime(CALLER)) mapped_bytes -= (bytes + 4095) & -4096;
  return syscall(SYS_munmap, at, bytes);
}
int memfd_create(const char *name, unsigned flags) {
  return refuses(CALLER) ? -1 : syscall(SYS_memfd_create, name, flags);
}
int pthread_create(pthread_t *thread, const pthread_attr_t *how, void *(*body)(void *), void *argument) {
  __typeof__(pthread_create) *create = dlsym(RTLD_NEXT, "pthread_create");
  threads_started += is_runtime(CALLER);
  return refuses(CALLER) ? EAGAIN : create(thread, how, body, argument);
}

struct row { int *cells; };
#pragma omp declare mapper(struct row r) map(r, r.cells[0 : 2])

int counter = 5;
#pragma omp declare target enter(counter)

static void expect(int holds) {
  if (!holds) _exit(WRONG);
}

static void offload(void) {
  static int cells[ROWS][4], small[64];
  static double large[LARGE];
  static struct row rows[ROWS];
  struct { int values[40]; } private = {{7}};
  for (int i = 0; i < ROWS; i++) rows[i].cells = cells[i];
  // This loads the image, and may answer an error with null. The program must then not go on wrongly.
  if (!omp_get_mapped_ptr(&counter, 0)) fputs("(told)", stderr);
#pragma omp target map(small, large, rows) firstprivate(private)
  small[0] = large[LARGE - 1] = rows[ROWS - 1].cells[1] = private.values[0] + counter++;
#pragma omp target update from(counter)
  expect(small[0] == 12 && large[LARGE - 1] == 12 && cells[ROWS - 1][1] == 12 && counter == 6);
#pragma omp target enter data map(to : small)
#pragma omp target teams distribute parallel for nowait
  for (int i = 0; i < 64; i++) small[i] = i;
#pragma omp taskwait
#pragma omp target update from(small[0 : 32 : 2])
#pragma omp target exit data map(release : small)
  expect(small[62] == 62 && small[63] == 0);
  int *block = omp_target_alloc(sizeof large, 0), host = omp_get_initial_device(), back = 0;
  if (block) {
    expect(!omp_target_memcpy(block, small, sizeof small, 0, 0, 0, host));
    expect(!omp_target_memcpy(&back, block, sizeof back, 0, 2 * sizeof back, host, 0) && back == 2);
  }
  omp_target_free(block, 0);
  expect(!omp_pause_resource(omp_pause_soft, 0));
}

static int count(const char *text, const char *part) {
  const char *found = strstr(text, part);
  return found ? 1 + count(found + 1, part) : 0;
}

// Gives the run's status, and what it wrote to both streams.
static int run(const char *plan, char said[static 4096]) {
  int ends[2], status, length = 0, got;
  if (pipe(ends)) abort();
  if (!fork()) {
    dup2(ends[1], 1), dup2(ends[1], 2), setenv("REFUSE", plan, 1), alarm(120);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    _exit(execl("/proc/self/exe", "run", NULL));
  }
  close(ends[1]);
  while ((got = read(ends[0], said + length, 4095 - length)) > 0) length += got;
  said[length] = 0, close(ends[0]), wait(&status);
  return status;
}

int main(void) {
  if (getenv("REFUSE")) {
    printf("(buffered)");
    fputs("(began)", stderr);
    offload();
    long blocks = 0;
    for (int i = 0; i < MOST_BLOCKS; i++) blocks += device_blocks[i] != NULL;
    return printf("kept %ld %ld after %ld %ld", blocks, mapped_bytes, requests, threads_started), 0;
  }
  char said[4096], plan[32];
  const char *form = "kept %ld %ld after %ld %ld";
  long blocks, bytes, all, threads, survived = 0, stopped = 0, unexplained = 0;
  if (run("0", said) || sscanf(strstr(said, "kept"), form, &blocks, &bytes, &all, &threads) != 4) return puts(said), 1;
  for (long step = 2; step < 2 * all + 2; step++) {
    sprintf(plan, step % 2 ? "%ld+" : "%ld", step / 2);
    long status = run(plan, said), own_blocks, own_bytes;
    int errors = count(said, "outboard: error") - count(said, "(told)"), is_sound;
    if (status == 0) {
      sscanf(strstr(said, "kept"), "kept %ld %ld", &own_blocks, &own_bytes);
      is_sound = errors == 0 && own_blocks <= blocks && own_bytes <= bytes, survived++;
    } else if (strstr(said, "memory allocation of")) {
      // Rust's own message. Its records of a new thread and of the one that waits for it bypass the runtime's heap.
      is_sound = ++unexplained <= 4 * threads;
    } else {
      is_sound = WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT && errors == 1 && strstr(said, "memory") &&
                 count(said, "(began)") == count(said, "(buffered)"), stopped++;
    }
    if (!is_sound) return printf("with request %s refused, status %#lx: %s\n", plan, status, said), 1;
  }
  printf("%ld runs gave the answer, and %ld an error\n", survived, stopped);
  return survived < 4 || stopped < 100;
}
