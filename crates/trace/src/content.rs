//! Hashes what a transfer moved, so that equal transfers can be told.

use std::hash::Hasher;

use outboard_device::Route;
use outboard_runtime::event::Transfer;
use twox_hash::XxHash3_64;

/// Smaller items are scalars and array descriptors, whose copies a program cannot avoid.
pub const SMALLEST: u64 = 256;

/// The hash of the host's side of a transfer that has just ended.
pub fn hash(transfer: &Transfer) -> Option<u64> {
    let host = match transfer.route {
        _ if (transfer.bytes as u64) < SMALLEST || transfer.is_private => return None,
        Route::HostToDevice => transfer.from,
        Route::DeviceToHost => transfer.to,
        Route::DeviceToDevice => return None,
    } as *const u8;
    // SAFETY: the transfer has just read or written these bytes, and its construct is not yet over.
    let bytes = |offset, length| unsafe { std::slice::from_raw_parts(host.add(offset), length) };
    let Some(shape) = &transfer.shape else { return Some(XxHash3_64::oneshot(bytes(0, transfer.bytes))) };
    let mut hasher = XxHash3_64::with_seed(shape.run() as u64);
    shape.for_each(0, |to, from| {
        hasher.write(bytes(if transfer.route == Route::HostToDevice { from } else { to }, shape.run()));
    });
    Some(hasher.finish())
}
