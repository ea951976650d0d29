/* What Outboard offers beyond the OpenMP specification. All but outboard_version are LLVM's extensions too. */
#ifndef OUTBOARD_H
#define OUTBOARD_H

#include <omp.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Such as "0.1.0". It is weak, so `if (outboard_version)` tells whether the program is running on Outboard. */
__attribute__((weak)) const char *outboard_version(void);

/* Memory on the device, host memory that the device can reach, and memory that moves to whichever side uses it. */
void *llvm_omp_target_alloc_device(size_t bytes, int device);
void *llvm_omp_target_alloc_host(size_t bytes, int device);
void *llvm_omp_target_alloc_shared(size_t bytes, int device);
void llvm_omp_target_free_device(void *pointer, int device);
void llvm_omp_target_free_host(void *pointer, int device);
void llvm_omp_target_free_shared(void *pointer, int device);

/* Keeps host memory resident, for faster copies. Gives the address by which the device reaches it, or null. */
void *llvm_omp_target_lock_mem(void *pointer, size_t bytes, int device);
int llvm_omp_target_unlock_mem(void *pointer, int device);

/* In a kernel: the team's dynamic shared memory. */
void *llvm_omp_target_dynamic_shared_alloc(void);

/* Changes LIBOMPTARGET_INFO from here on. */
void __tgt_set_info_flag(uint32_t bits);
/* Prints every device's mappings on standard error. */
void ompx_dump_mapping_tables(void);
/* Prints what `outboard devices` does for one device, and gives 1 if there is such a device. */
int __tgt_print_device_info(int device);

#if _OPENMP >= 202011
/* Has the callback called once the work so far on the object's stream is complete. */
int ompx_interop_add_completion_callback(omp_interop_t object, void (*callback)(omp_interop_t, void *), void *data);
#endif

#ifdef __cplusplus
}
#endif

#endif
