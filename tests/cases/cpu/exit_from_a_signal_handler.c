// Batch jobs do this when their time is up. The handler may have interrupted the runtime under any lock.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

static void leave(int signal) {
  alarm(20);
  exit(0);
}

int main(void) {
  for (int run = 0, status; run < 12; run++) {
    if (!fork()) {
      int a[8] = {0}, b[8] = {0};
      signal(SIGVTALRM, leave);
      for (int i = 0;; i++) {
        // By then the runtime no longer calls malloc, which a handler must not interrupt to exit.
        if (i == 10) setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value.tv_usec = 1000}, NULL);
#pragma omp target map(a, b)
        a[0] += b[0];
      }
    }
    wait(&status);
    if (status) return printf("status %#x\n", status);
  }
  return 0;
}
