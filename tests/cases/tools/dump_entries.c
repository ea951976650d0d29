// OMPTARGET_DUMP_OFFLOAD_ENTRIES lists the kernels and globals of the device it names, and no other.
// ENV: OMPTARGET_DUMP_OFFLOAD_ENTRIES=0
// SAYS: Device 0 offload entries:\nglobal var\.: gravity\n     kernel: __omp_offloading_\w+_main_l\d+\n
// NEVER: Device 1 offload entries
double gravity = 9.75;
#pragma omp declare target enter(gravity)

int main(void) {
  double weight = 0;
  for (int d = 0; d < 2; d++) {
#pragma omp target map(tofrom : weight) device(d)
    weight += 2 * gravity;
  }
  return weight != 39;
}
