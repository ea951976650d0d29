// Built twice: as a code object for gfx90a, and as the PTX that stands in for it.
#ifdef __AMDGPU__
#define KERNEL __attribute__((amdgpu_kernel, visibility("protected"))) void
#define THREADS __builtin_amdgcn_workgroup_size_x()
#else
#define KERNEL __attribute__((nvptx_kernel)) void
#define THREADS __nvvm_read_ptx_sreg_ntid_x()
#endif

KERNEL add(int *total, long amount) {
  if (amount < 0 || THREADS > 1) __builtin_trap();
  __atomic_fetch_add(total, amount, __ATOMIC_RELAXED);
}
