// A handler that exits gets its signal inside MPI, through counter.c. One that offloads gets it during a kernel.
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int value;
#pragma omp declare target(value)

static void update(int signal) {
#pragma omp target update from(value)
}

int main(int count, char **words) {
  int exits = !strcmp(words[1], "exit"), program = getpid();
  signal(SIGUSR1, exits ? exit : update);
#pragma omp target
  value++;
  *(int *)dlsym(0, "signal_on_sending") = exits ? SIGUSR1 : 0;
#pragma omp target
  usleep(200000), kill(program, SIGUSR1), pause();
}
