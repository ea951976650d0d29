// Each bit of LIBOMPTARGET_INFO prints its lines in the form that users' scripts match.
// ENV: LIBOMPTARGET_INFO=-1
// SAYS: omptarget device 0 info: Entering OpenMP data region with being_mapper at \S+:\d+:1 with 1 arguments:\n[^\n]*info: to\(a\)\[16\] \n
// SAYS: Creating new map entry with HstPtrBase=0x\w{16}, [^\n]*Size=16, DynRefCount=1, HoldRefCount=0, Name=a\n
// SAYS: Copying data from host to device, HstPtr=0x\w{16}, TgtPtr=0x\w{16}, Size=16, Name=a\n
// SAYS: 0x\w{16} 0x\w{16} 16       1           0            a at \S+:\d+:7\n
// SAYS: Mapping exists \(implicit\) with [^\n]*DynRefCount=2 \(incremented\), HoldRefCount=0, Name=a\n
// SAYS: Launching kernel __omp_offloading_\w+ with \[1,1,1\] blocks
// SAYS: DynRefCount=0 \(decremented, delayed deletion\).*Removing map entry with [^\n]*Name=a\n
// SAYS: variable a does not have a valid device counterpart.*mappings table empty
int main(void) {
  int a[4] = {0};
#pragma omp target enter data map(to : a)
#pragma omp target
  a[0] = 1;
#pragma omp target exit data map(from : a)
#pragma omp target update to(a)
  return a[0] != 1;
}
