//! The part of the platform layer that is the same for all GPUs. A link name that starts with `glue.` is
//! one of the few functions that Rust cannot express, which `outboard-toolchain` has in LLVM IR.

use core::ffi::CStr;

pub use super::state::thread_in_team;
use crate::mailbox::{self, Kind, Mailbox};
use crate::services::{self, MAILBOX_MARK};
use crate::share::Member;
use crate::{Opaque, platform};

/// The loads of a warp's threads merge if they are adjacent.
pub const NEIGHBOURS_SHARE_LOADS: bool = true;

unsafe extern "C" {
    #[link_name = "gpu.trap"]
    pub safe fn trap() -> !;
    #[link_name = "glue.fence_block"]
    pub safe fn fence_block();
    #[link_name = "glue.fence_system"]
    pub safe fn fence_system();
    #[link_name = "glue.dynamic_shared_memory"]
    pub safe fn dynamic_shared_memory() -> Opaque;
}

pub fn team() -> Member {
    Member { number: platform::block()[0], count: platform::blocks()[0] }
}

pub fn thread_in_block() -> Member {
    Member { number: platform::thread()[0], count: platform::threads()[0] }
}

pub fn thread_hash() -> u32 {
    team().number.wrapping_mul(1031).wrapping_add(thread_in_block().number)
}

/// `arguments` are as a variadic call leaves them on AMD GPUs.
#[inline(never)]
pub fn post(kind: Kind, format: *const u8, arguments: *const u32) {
    let services = services::using(&MAILBOX_MARK);
    // SAFETY: the runtime keeps the mailbox for as long as the image, and the format is the caller's.
    unsafe {
        if let Some(mailbox) = (services.mailbox as *const Mailbox).as_ref() {
            let format = mailbox::bytes_of(format, usize::MAX);
            mailbox.post(&services.posted, kind, format, arguments, || fence_system());
            fence_system();
        }
    }
}

/// Each of the format's conversions takes 8 bytes.
pub fn report<const N: usize>(kind: Kind, format: &CStr, arguments: [u64; N]) {
    post(kind, format.as_ptr().cast(), arguments.as_ptr().cast());
}

pub fn fail<const N: usize>(format: &CStr, arguments: [u64; N]) -> ! {
    report(Kind::Error, format, arguments);
    trap()
}

/// A GPU has no memory but the heap's.
pub mod foreign {
    use crate::Opaque;
    pub use crate::gpu::allocators::allocate_with;

    pub fn allocate(_: usize, _: usize) -> Opaque {
        core::ptr::null_mut()
    }

    pub fn resize(_: Opaque, _: usize) -> Option<Opaque> {
        None
    }

    pub fn free(_: Opaque) -> bool {
        false
    }

    pub fn resize_with(_: Opaque, _: usize, _: usize, _: usize) -> Option<Opaque> {
        None
    }

    pub fn free_with(_: Opaque, _: usize) -> bool {
        false
    }
}
