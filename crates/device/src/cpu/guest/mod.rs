//! What a kernel on the CPU device sees of OpenMP.
//!
//! A CPU image calls the host's libomp, which knows nothing of devices. The calls that would give
//! the host's answer are bound to the functions here instead.

mod arguments;
mod deferred;
mod fortran;
mod grid;
mod identity;
mod league;
mod original;
mod pace;
mod region;
mod solo;
mod teams;
mod threads;

use std::ffi::CStr;

pub use deferred::reset;
pub use grid::measure;
pub use identity::Environment;
use outboard_libomp::Libomp;
pub use region::set_thread_limit;

use crate::Launch;

/// # Safety
/// As for [`super::call::kernel`].
#[inline]
pub unsafe fn run(launch: &Launch) {
    // SAFETY: passed on from the caller.
    unsafe {
        if launch.is_deferred {
            deferred::run(launch);
        } else if pace::suits(launch) {
            pace::run(launch);
        } else {
            region::run(launch);
        }
    }
}

/// The function that images on CPU device `device` call in place of `name`.
pub fn replacement(libomp: &Libomp, device: usize, name: &CStr) -> Option<usize> {
    teams::find_originals();
    let own = identity::replacement(device, name)
        .or_else(|| fortran::replacement(name))
        .or_else(|| teams::replacement(name))
        .or_else(|| league::replacement(libomp, name))
        .or_else(|| threads::replacement(libomp, name));
    solo::in_front_of(name, || own.or_else(|| libomp.address(name))).or(own)
}
