//! What a kernel on the CPU device sees of OpenMP.
//!
//! A CPU image calls the host's libomp, which knows nothing of devices. The calls that would give
//! the host's answer are bound to the functions here instead.

mod identity;
mod region;

use std::ffi::CStr;

pub use identity::Environment;
use outboard_libomp::Libomp;
pub use region::{run, set_thread_limit};

/// The function that images on CPU device `device` call in place of `name`.
pub fn replacement(libomp: &Libomp, device: usize, name: &CStr) -> Option<usize> {
    identity::replacement(device, name).or_else(|| region::replacement(libomp, name))
}
