//! How an image asks the runtime for a heap and a mailbox.
//!
//! Every image exports the record. It needs a service only if it holds that service's mark, which the
//! linker drops along with the last code that uses the service.

use core::ffi::CStr;
use core::sync::atomic::AtomicU64;

pub const SYMBOL: &CStr = c"__outboard_services";

pub static HEAP_MARK: [u8; 24] = *b"outboard: uses heap 1\0\0\0";
pub static MAILBOX_MARK: [u8; 24] = *b"outboard: uses mailbox 1";

/// The runtime writes it once, before the image's first kernel.
#[repr(C)]
#[derive(Default)]
pub struct Services {
    /// The address of a [`crate::heap::Header`], which all images on the device share.
    pub heap: u64,
    /// The address of the image's own [`crate::mailbox::Mailbox`], in host memory.
    pub mailbox: u64,
    /// The mailbox's words given out so far. It is here since atomics on host memory may not work.
    pub posted: AtomicU64,
}

#[cfg(device)]
#[unsafe(export_name = "__outboard_services")]
static SERVICES: Services = Services { heap: 0, mailbox: 0, posted: AtomicU64::new(0) };

/// Keeps `mark` in the image for as long as the calling code is.
#[cfg(device)]
pub(crate) fn using(mark: &'static [u8; 24]) -> &'static Services {
    // SAFETY: a read of a constant.
    unsafe { mark.as_ptr().read_volatile() };
    &SERVICES
}
