//! The library that kernels call on the device.
//!
//! `outboard-toolchain` compiles this crate to LLVM IR once for each kind of device, with `--cfg device`
//! and `--cfg device="nvptx"`, `"amdgpu"` or `"cpu"`. Without those it is an ordinary crate, which gives
//! the runtime the records that both sides read.
//!
//! Exported functions are called by generated code alone, which vouches for their pointers. On the CPU
//! device libomp supplies most of them, so `gpu` is left out there.

#![cfg_attr(not(test), no_std)]

pub mod format;
pub mod heap;
pub mod mailbox;
pub mod services;
pub mod share;

#[cfg(device)]
mod allocation;
#[cfg(device)]
mod body_loops;
#[cfg(any(device = "nvptx", device = "amdgpu"))]
mod gpu;
#[cfg(device)]
#[cfg_attr(device = "nvptx", path = "platform/nvptx.rs")]
#[cfg_attr(device = "amdgpu", path = "platform/amdgpu.rs")]
#[cfg_attr(device = "cpu", path = "platform/cpu.rs")]
mod platform;

/// Defines functions under the names by which compilers call them.
#[cfg(device)]
macro_rules! export {
    ($($(#[$attribute:meta])* fn $name:ident($($parameters:tt)*) $(-> $result:ty)? $body:block)*) => {$(
        $(#[$attribute])*
        #[unsafe(no_mangle)]
        #[allow(unsafe_op_in_unsafe_fn, reason = "the caller vouches for every pointer")]
        unsafe extern "C" fn $name($($parameters)*) $(-> $result)? $body
    )*};
}
#[cfg(device)]
use export;

/// A pointer that the library passes on or ignores, such as a source location.
#[cfg(device)]
type Opaque = *mut u8;

#[cfg(test)]
fn seeded() -> proptest::prelude::ProptestConfig {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::prelude::ProptestConfig { rng_seed, failure_persistence: None, ..Default::default() }
}
