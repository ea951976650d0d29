//! Copies and fills of host memory, shared among threads when they are large.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::machine;

/// A thread is worth starting for this much work.
const BYTES_PER_THREAD: usize = 2 << 20;
/// One huge page, so that threads seldom fault on the same one.
const CHUNK: usize = 2 << 20;
/// A few threads already use up a memory controller.
const MAX_THREADS: usize = 8;

/// # Safety
/// Both ranges are valid. They may overlap.
#[inline]
pub unsafe fn copy(to: *mut u8, from: *const u8, bytes: usize) {
    let (to, from) = (to as usize, from as usize);
    // SAFETY: each part lies within both ranges, and parts are independent unless the ranges overlap.
    let part =
        move |at: usize, bytes| unsafe { std::ptr::copy((from + at) as *const u8, (to + at) as _, bytes) };
    if bytes < 2 * BYTES_PER_THREAD || to.abs_diff(from) < bytes {
        part(0, bytes)
    } else {
        share(bytes, part)
    }
}

/// # Safety
/// The range is valid.
pub unsafe fn fill(to: *mut u8, value: u8, bytes: usize) {
    let to = to as usize;
    // SAFETY: each part lies within the range.
    let part = move |at: usize, bytes| unsafe { std::ptr::write_bytes((to + at) as *mut u8, value, bytes) };
    if bytes < 2 * BYTES_PER_THREAD { part(0, bytes) } else { share(bytes, part) }
}

/// Calls `part` on every chunk. The caller works too, and waits only for chunks that a helper has
/// taken, so helpers that start late or not at all cost nothing. None outlives its job for long.
#[inline(never)]
fn share(bytes: usize, part: impl Fn(usize, usize) + Copy + Send + 'static) {
    #[derive(Default)]
    struct Progress {
        taken: AtomicUsize,
        finished: AtomicUsize,
    }
    let work = move |progress: &Progress| {
        loop {
            let at = progress.taken.fetch_add(CHUNK, Ordering::Relaxed);
            if at >= bytes {
                return;
            }
            let length = CHUNK.min(bytes - at);
            part(at, length);
            progress.finished.fetch_add(length, Ordering::Release);
        }
    };
    let progress = Arc::new(Progress::default());
    for _ in 1..(bytes / BYTES_PER_THREAD).min(MAX_THREADS).min(machine::cores() as usize) {
        let progress = Arc::clone(&progress);
        let _ = std::thread::Builder::new().spawn(move || work(&progress));
    }
    work(&progress);
    while progress.finished.load(Ordering::Acquire) < bytes {
        std::thread::yield_now();
    }
}
