//! The start and end of a kernel, and the workers of a generic one.
//!
//! LLVM's optimiser may replace the workers' loop by one of its own, which makes the same calls.

use core::ptr::null;

use super::state::{self, IN_REGION, MAY_NEST, MODE, NARROWED_TO, NESTING, shared};
use super::{allocators, barrier, loops};
use crate::platform::{self, thread_in_block};
use crate::{Opaque, export};

/// What the compiler says of a kernel. More follows.
#[repr(C)]
struct KernelEnvironment {
    uses_our_workers: u8,
    may_nest: u8,
    mode: u8,
}

/// Tells a thread to run the kernel's code.
const GO_ON: i32 = -1;

/// Runs a parallel region on a worker. Generated code fetches the region's arguments.
pub type Wrapper = unsafe extern "C" fn(u16, i32);

shared! {
    pub LAUNCH_ENVIRONMENT: Opaque;
    WORK: *const ();
    pub WORK_ARGUMENTS: *mut Opaque;
}

/// Volatile, since the optimiser would drop the store before it has written the loop that reads it.
pub fn announce(work: *const ()) {
    // SAFETY: the variable is live for the whole kernel.
    unsafe { WORK.address().write_volatile(work) };
    platform::sync_block();
}

fn reset_team(environment: &KernelEnvironment, launch: Opaque) {
    LAUNCH_ENVIRONMENT.set(launch);
    IN_REGION.set(0);
    NARROWED_TO.set(0);
    state::reset_settings();
    barrier::reset();
    loops::reset();
    allocators::reset();
    if environment.may_nest != 0 {
        NESTING.own().set(0);
    }
}

unsafe fn serve() {
    loop {
        platform::sync_block();
        let mut work = null();
        // SAFETY: the main thread announces a region's wrapper, or null.
        unsafe {
            let is_wanted = __kmpc_kernel_parallel(&mut work);
            if work.is_null() {
                return;
            }
            if is_wanted {
                core::mem::transmute::<*const (), Wrapper>(work)(0, state::OUTERMOST);
            }
        }
        platform::sync_block();
    }
}

export! {
    fn __kmpc_target_init(environment: &KernelEnvironment, launch: Opaque) -> i32 {
        let thread = thread_in_block().number;
        MODE.set(environment.mode);
        MAY_NEST.set(environment.may_nest);
        if state::is_spmd() || thread == state::main_thread() {
            reset_team(environment, launch);
            return GO_ON;
        }
        if environment.may_nest != 0 {
            NESTING.own().set(0);
        }
        // The rest of the main thread's warp must leave: on AMD GPUs it would pass barriers in its name.
        if environment.uses_our_workers != 0 && thread < state::workers() {
            serve();
        }
        thread as i32
    }

    fn __kmpc_target_deinit() {
        if !state::is_spmd() {
            announce(null());
        }
    }

    fn __kmpc_kernel_parallel(work: &mut *const ()) -> bool {
        *work = WORK.address().read_volatile();
        let is_wanted = !work.is_null() && thread_in_block().number < state::thread_in_region().count;
        if is_wanted {
            state::inherit_settings();
        }
        is_wanted
    }

    fn __kmpc_kernel_end_parallel() {}

    fn __kmpc_get_shared_variables(arguments: &mut *mut Opaque) {
        *arguments = WORK_ARGUMENTS.get();
    }

    fn __kmpc_is_spmd_exec_mode() -> i8 { state::is_spmd().into() }
    fn __kmpc_get_hardware_thread_id_in_block() -> u32 { thread_in_block().number }
    fn __kmpc_get_hardware_num_threads_in_block() -> u32 { thread_in_block().count }
    fn __kmpc_get_hardware_num_blocks() -> u32 { platform::team().count }
    fn __kmpc_get_warp_size() -> u32 { platform::warp_size() }
}
