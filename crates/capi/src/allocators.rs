//! `omp_target_alloc`, and the calls behind libomp's host, shared and device allocators.

use std::ffi::c_int;

use outboard_device::MemoryKind;
use outboard_runtime::{Error, Place, Workspace};

use crate::failure::{Routine, status};
use crate::runtime;

#[inline]
fn allocate(routine: Routine, kind: MemoryKind, bytes: usize, device: c_int) -> usize {
    let allocated = routine.try_on(
        device,
        #[inline(always)]
        |place| match place {
            _ if bytes == 0 => Ok(0),
            // SAFETY: `malloc` has no preconditions.
            Place::Host => Ok(unsafe { libc::malloc(bytes) } as usize),
            Place::Device(context) => {
                let allocated = Workspace::with(
                    #[inline(always)]
                    |workspace| runtime().allocate_near(context, workspace, kind, bytes),
                );
                match allocated {
                    // Programs probe for how much they can get, so null is the whole answer.
                    Err(error) if matches!(*error, Error::OutOfMemory { .. }) => Ok(0),
                    allocated => allocated.map(|address| address as usize),
                }
            }
        },
    );
    allocated.unwrap_or(0)
}

/// # Safety
/// On the host, the pointer is one that [`allocate`] gave. Devices check theirs.
#[inline]
unsafe fn free(routine: Routine, pointer: usize, device: c_int) {
    if pointer == 0 {
        return;
    }
    routine.on(device, #[inline(always)] |place| match place {
        Place::Host => {
            // SAFETY: passed on from the caller.
            unsafe { libc::free(pointer as _) };
            Ok(())
        }
        Place::Device(context) if Workspace::with(#[inline(always)] |workspace| runtime().free_near(context, workspace, pointer as u64)) => Ok(()),
        Place::Device(_) => Err(Error::misuse(format!(
            "{pointer:#x} is not an allocation on this device\nFree each allocation once, on the device that it came from."
        ))),
    });
}

macro_rules! allocators {
    ($($allocate:ident, $free:ident: $kind:ident;)*) => {$(
        pub extern "C" fn $allocate(bytes: usize, device: c_int) -> usize {
            allocate(Routine(stringify!($allocate)), MemoryKind::$kind, bytes, device)
        }

        /// # Safety
        /// The pointer is null, or came from the matching call for this device.
        pub unsafe extern "C" fn $free(pointer: usize, device: c_int) {
            // SAFETY: passed on from the caller.
            unsafe { free(Routine(stringify!($free)), pointer, device) }
        }
    )*};
}

allocators! {
    omp_target_alloc, omp_target_free: Device;
    llvm_omp_target_alloc_device, llvm_omp_target_free_device: Device;
    llvm_omp_target_alloc_host, llvm_omp_target_free_host: Host;
    llvm_omp_target_alloc_shared, llvm_omp_target_free_shared: Shared;
}

/// Gives the address by which the device reaches the memory, or null.
#[unsafe(no_mangle)]
pub extern "C" fn llvm_omp_target_lock_mem(pointer: usize, bytes: usize, device: c_int) -> usize {
    let pin = |place: Place| place.device().map_or(Ok(()), |context| context.pin(pointer, Some(bytes)));
    Routine("llvm_omp_target_lock_mem").try_on(device, pin).map_or(0, |()| pointer)
}

#[unsafe(no_mangle)]
pub extern "C" fn llvm_omp_target_unlock_mem(pointer: usize, device: c_int) -> c_int {
    let unpin = |place: Place| place.device().map_or(Ok(()), |context| context.pin(pointer, None));
    status(Routine("llvm_omp_target_unlock_mem").try_on(device, unpin))
}

/// A team's dynamic shared memory. Only GPU teams have any, and their images define this call.
#[unsafe(no_mangle)]
pub extern "C" fn llvm_omp_target_dynamic_shared_alloc() -> usize {
    0
}
