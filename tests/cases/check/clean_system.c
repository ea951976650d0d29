// The program's signals, system calls, threads and children work as they do unchecked, and what they write counts.
// NEVER: error
#define _GNU_SOURCE
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

enum { N = 3000 };
static char buffer[N];
static volatile sig_atomic_t ticks;
static sigjmp_buf recovery;

static void spoil(char *bytes) {
#pragma omp target map(to : bytes[:N])
  memset(bytes, 99, N);
}

static int sum(const volatile char *bytes) {
  int total = 0;
  for (int i = 0; i < N; i++) total += bytes[i];
  return total;
}

static void refill(int signal) { memset(buffer, 1, N); }
static void tick(int signal) { ticks++; }
static void recover(int signal) { siglongjmp(recovery, 1); }
static void *refill_in_thread(void *unused) { return memset(buffer, 3, N); }
static void *sleep_for_good(void *unused) { for (;;) pause(); }

__attribute__((noinline)) static void spoil_the_stack(void) {
  char local[N] = {0};
  spoil(local);
}

__attribute__((noinline)) static void reuse_the_stack(void) {
  struct stat status[N / sizeof(struct stat)];
  for (int i = 0; i < N / sizeof(struct stat); i++) assert(stat("/dev/null", &status[i]) == 0 && status[i].st_size == 0);
}

int main(void) {
  signal(SIGALRM, tick);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL);

  int zeros = open("/dev/zero", O_RDONLY), ends[2];
  spoil(buffer);
  assert(read(zeros, buffer, N) == N && sum(buffer) == 0);

  signal(SIGUSR1, refill);
  spoil(buffer);
  raise(SIGUSR1);
  assert(sum(buffer) == N);

  pthread_t thread;
  spoil(buffer);
  pthread_create(&thread, NULL, refill_in_thread, NULL);
  pthread_join(thread, NULL);
  assert(sum(buffer) == 3 * N);
  pthread_create(&thread, NULL, sleep_for_good, NULL);
  pthread_cancel(thread);
  pthread_join(thread, NULL);

  assert(pipe(ends) == 0);
#pragma omp target data map(to : buffer)
  {
    assert(write(ends[1], buffer, N) == N && read(ends[0], buffer, N) == N);
    errno = EDOM;
    assert(sum(buffer) == 3 * N && *(volatile int *)&errno == EDOM);
  }

  spoil_the_stack();
  reuse_the_stack();

  char *pages = mmap(NULL, N, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  spoil(pages);
  assert(mmap(pages, N, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == pages && sum(pages) == 0);
  static char signal_stack[16384];
  sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = sizeof signal_stack}, NULL);
  struct sigaction before;
  sigaction(SIGSEGV, &(struct sigaction){.sa_handler = recover, .sa_flags = SA_ONSTACK}, &before);
  assert(before.sa_handler == SIG_DFL);
  spoil(buffer);
  if (!sigsetjmp(recovery, 1)) *(volatile char *)pages = 1, abort();
  memset(buffer, 2, N);
  spoil(malloc(N));
  assert(sum(buffer) == 2 * N);

  while (ticks < 3) continue;
  setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
  int status;
  if (fork() == 0) exit(sum(buffer) == 2 * N ? 5 : 6);
  assert(wait(&status) > 0 && WEXITSTATUS(status) == 5);
  assert(WEXITSTATUS(system("exit 7")) == 7);
  assert(wait(NULL) == -1 && errno == ECHILD);
}
