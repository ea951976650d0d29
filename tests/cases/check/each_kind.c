// Bugs of each kind that touch a single element, or hide in a global, a thread or a library call.
// RUN: unwritten_element FAILS: uninitialized.*byte 396 of 'halo'.*each_kind\.c:\d+.*map\(to: halo\)
// RUN: unwritten_copy FAILS: nothing has written.*'copy'.*at byte 200
// RUN: unwritten_allocation FAILS: uninitialized.*byte 200 of the 400 bytes from omp_target_alloc
// RUN: unwritten_result FAILS: nothing has written.*'odd'.*tofrom: odd
// RUN: unwritten_member FAILS: uninitialized.*byte 8 of 'run
// RUN: stale_element FAILS: stale copy of 'grid'.*byte 228.*\(3 times\).*update to\(grid\).*check: 1 error
// RUN: stale_from_read FAILS: kernel reads a stale copy of 'grid'
// RUN: stale_global FAILS: kernel reads a stale copy of the global 'gravity'
// RUN: global_unfetched FAILS: host reads its stale copy of the global 'gravity'.*update from\(gravity\)
// RUN: stale_in_threads FAILS: host reads its stale copy of 'grid'.*\(100 times\)
// RUN: stale_written_out FAILS: host reads its stale copy of 'grid'.*in stale_written_out
// RUN: stale_string FAILS: host reads its stale copy of 'word'
// RUN: dropped_scalar FAILS: host reads its stale copy of 'total'.*dropped
// RUN: other_device FAILS: kernel reads a stale copy of 'grid'
// RUN: past_by_memset FAILS: kernel writes out of bounds, just past the end of 'grid\[:50\]'
// RUN: past_by_routine FAILS: omp_target_memcpy writes out of bounds
// RUN: overrun_heap FAILS: 'cells\[:101\]'.*4 bytes past.*heap block of 400 bytes
// RUN: overrun_global FAILS: 4 bytes past.*variable 'grid' of 400 bytes
// RUN: overrun_stack FAILS: 4 bytes past.*variable 'local' of 400 bytes
// RUN: overrun_stack_data FAILS: 80 bytes past.*variable 'local' of 400 bytes
// RUN: overrun_pages FAILS: 4 bytes past.*cannot be read
// RUN: overrun_by_routine FAILS: 4 bytes past.*heap block of 396 bytes
// RUN: unmapped_stack FAILS: host pointer 'cursor'.*never mapped.*map\(tofrom: cursor\[
// RUN: unmapped_global FAILS: stale copy of the global 'table'
// RUN: unmapped_function FAILS: calls a function through the host pointer
// RUN: after_unmapping FAILS: after its release: 'grid'.*unmapped at
// RUN: wrong_device FAILS: memory of device 0 on device 1
// RUN: free_inside FAILS: cannot free, to byte 4
// RUN: host_writes FAILS: host follows a device pointer: it writes.*omp_target_alloc.*in host_writes
#include <fcntl.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { N = 100, BYTES = N * sizeof(int) };
static int grid[N];
static volatile int sink, length = N;

#pragma omp begin declare target
double gravity = 9.81;
int *table;
#pragma omp end declare target

static void sum_on_device(int *cells, int count) {
  int total = 0;
#pragma omp target map(to : cells[:count]) map(tofrom : total)
  for (int i = 0; i < count; i++) total += cells[i];
  sink = total;
}

static void change_on_device(void) {
#pragma omp target map(to : grid)
  for (int i = 0; i < N; i++) grid[i] += 1;
}

void unwritten_element(void) {
  int halo[N], total = 0, n = length;
#pragma omp target map(alloc : halo) map(tofrom : total)
  {
    for (int i = 0; i < n - 1; i++) halo[i] = i;
    for (int i = 0; i < n; i++) total += halo[i];
  }
}

void unwritten_copy(void) {
  int half[N], copy[N], n = length;
#pragma omp target map(alloc : half) map(from : copy)
  memcpy(copy, memset(half, 0, n * 2), n * sizeof(int));
  for (int i = 0; i < N; i++) sink += copy[i];
}

void unwritten_allocation(void) {
  int *cells = omp_target_alloc(BYTES, 0), total = 0;
  omp_target_memcpy(cells, grid, BYTES / 2, 0, 0, 0, omp_get_initial_device());
#pragma omp target is_device_ptr(cells) map(tofrom : total)
  for (int i = 0; i < N; i++) total += cells[i];
}

void unwritten_result(void) {
  int odd[N] = {0};
#pragma omp target map(from : odd)
  for (int i = 1; i < N; i += 2) odd[i] = i;
  for (int i = 0; i < N; i++) sink += odd[i];
}

void unwritten_member(void) {
  struct { long first, between, last; } run = {1, 2, 3};
#pragma omp target map(tofrom : run.first, run.last)
  run.last = run.first + (&run.first)[1];
}

void stale_element(void) {
#pragma omp target data map(to : grid)
  {
    grid[57] = 1;
    for (int step = 0; step < 3; step++) sum_on_device(grid, N);
  }
}

void stale_from_read(void) {
#pragma omp target data map(to : grid)
  if (read(open("/proc/self/exe", O_RDONLY), grid, BYTES) > 0) sum_on_device(grid, N);
}

void stale_global(void) {
  double weight;
  gravity = 1.62;
#pragma omp target map(from : weight)
  weight = 70 * gravity;
}

void global_unfetched(void) {
#pragma omp target
  gravity = 3.71;
  sink = gravity;
}

void stale_in_threads(void) {
  change_on_device();
#pragma omp parallel for num_threads(4)
  for (int i = 0; i < N; i++) sink = grid[i];
}

void stale_written_out(void) {
  change_on_device();
  sink = fwrite(grid, sizeof(int), N, fopen("/dev/null", "w"));
}

void stale_string(void) {
  char word[] = "host";
#pragma omp target map(to : word)
  word[2] = 'o';
  printf("%s!\n", word);
}

void dropped_scalar(void) {
  int total = 0;
#pragma omp target teams distribute parallel for map(to : total) reduction(+ : total)
  for (int i = 0; i < N; i++) total += i;
  sink = total;
}

void other_device(void) {
#pragma omp target enter data map(to : grid) device(0)
#pragma omp target map(tofrom : grid) device(1)
  grid[3] = 1;
  sum_on_device(grid, N);
}

void past_by_memset(void) {
  int n = length;
#pragma omp target map(from : grid[:50])
  memset(grid, 0, 2 * n + 1);
}

void past_by_routine(void) { omp_target_memcpy(omp_target_alloc(BYTES - 4, 0), grid, BYTES, 0, 0, 0, omp_get_initial_device()); }

void overrun_heap(void) {
  int *cells = calloc(N, sizeof(int));
#pragma omp target enter data map(to : cells[:101])
}

void overrun_global(void) { sum_on_device(grid + 1, N); }

void overrun_stack(void) {
  int local[N] = {0}, other[N] = {0};
  sum_on_device(other, N);
  sum_on_device(local, length + 1);
}

void overrun_stack_data(void) {
  int local[N] = {0};
#pragma omp target enter data map(to : local[:length + 20])
}

void overrun_pages(void) {
  int *pages = mmap(NULL, 8192, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(pages + 1024, 4096, PROT_NONE);
  sum_on_device(pages, 1025);
}

void overrun_by_routine(void) { omp_target_memcpy(malloc(BYTES - 4), omp_target_alloc(BYTES, 0), BYTES, 0, 0, omp_get_initial_device(), 0); }

void unmapped_stack(void) {
  int local[N], *cursor = local;
#pragma omp target
  cursor[5] = 1;
}

void unmapped_global(void) {
  table = grid;
#pragma omp target
  table[5] = 1;
}

void unmapped_function(void) {
  struct { void (*call)(void); } callback = {change_on_device};
#pragma omp target map(to : callback)
  callback.call();
}

void after_unmapping(void) {
  int *kept;
#pragma omp target data map(to : grid)
  kept = omp_get_mapped_ptr(grid, 0);
#pragma omp target is_device_ptr(kept)
  kept[1] = 1;
}

void wrong_device(void) {
  int *cells = omp_target_alloc(BYTES, 0);
#pragma omp target is_device_ptr(cells) device(1)
  cells[1] = 1;
}

void free_inside(void) { omp_target_free((int *)omp_target_alloc(BYTES, 0) + 1, 0); }

void host_writes(void) { sink = *(char *)memset(omp_target_alloc(BYTES, 0), 0, length); }

#define BUG(name) if (strcmp(argv[1], #name) == 0) name();

int main(int argc, char **argv) {
  BUG(unwritten_element) BUG(unwritten_copy) BUG(unwritten_allocation) BUG(unwritten_result) BUG(unwritten_member)
  BUG(stale_element) BUG(stale_from_read) BUG(stale_global) BUG(global_unfetched) BUG(stale_in_threads)
  BUG(stale_written_out) BUG(stale_string) BUG(dropped_scalar) BUG(other_device)
  BUG(past_by_memset) BUG(past_by_routine) BUG(overrun_heap) BUG(overrun_global) BUG(overrun_stack)
  BUG(overrun_stack_data) BUG(overrun_pages) BUG(overrun_by_routine) BUG(unmapped_stack) BUG(unmapped_global) BUG(unmapped_function)
  BUG(after_unmapping) BUG(wrong_device) BUG(free_inside) BUG(host_writes)
}
