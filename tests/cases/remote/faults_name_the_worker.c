// A test of the command also runs it with the argument `pointer`, which ends in a memory fault.
// RUN: exit FAILS: worker at rank 2 on \S+ was ended by a call of exit
// RUN: memory FAILS: faults_name_the_worker.c:\d+:\d+: device 1 \(cpu\): out of memory.*CPU-0 of rank 2 on \S+
// RUN: fork FAILS: forked child
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int count, char **words) {
  int status = 0, is_pointer = !strcmp(words[1], "pointer"), is_exit = !strcmp(words[1], "exit");
  if (!strcmp(words[1], "memory")) {
    char *data = (char *)4096;
#pragma omp target enter data device(1) map(alloc : data[:1ul << 46])
  }
  if (!strcmp(words[1], "fork") && fork() != 0)
    return wait(&status), status != 0;
#pragma omp target device(1)
  {
    if (is_pointer)
      *(volatile int *)16 = 1;
    if (is_exit)
      exit(0);
  }
}
