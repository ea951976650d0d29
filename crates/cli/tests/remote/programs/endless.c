// Prints the job's process numbers, and then waits for ever with one worker busy and one idle.
#include <stdio.h>
#include <unistd.h>

int main(void) {
  int workers[2];
  for (int device = 0; device < 2; device++) {
#pragma omp target device(device) map(from : workers[device : 1])
    workers[device] = getpid();
  }
  printf("%d %d %d %d\n", getpid(), getppid(), workers[0], workers[1]);
  fflush(stdout);
#pragma omp target
  for (;;)
    pause();
}
