// With no device, mandatory offloading is an error that says why there is none.
// ENV: OUTBOARD_CPU_DEVICES=0
// FAILS: error: .*device\.c:\d+:\d+: no device can run.*number of CPU devices is set to 0
int main(void) {
#pragma omp target
  {}
}
