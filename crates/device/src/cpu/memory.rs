//! The CPU device's memory: from the heap, or on huge pages of its own when it is large.

use std::alloc::Layout;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::pages::{self, HUGE_PAGE, PAGE};
use crate::{ALLOCATION_ALIGNMENT, DeviceAddress};

/// Large arrays start at different offsets into their huge pages. Equal offsets would put the
/// elements that a loop touches together into one cache set.
const STAGGER: usize = PAGE + ALLOCATION_ALIGNMENT;
const STAGGER_STEPS: usize = 15;

fn heap_layout(bytes: usize) -> Option<Layout> {
    Layout::from_size_align(bytes.max(1), ALLOCATION_ALIGNMENT).ok().filter(|_| bytes < HUGE_PAGE / 2)
}

/// The offset for the next large allocation.
pub fn stagger() -> usize {
    static LARGE_ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);
    LARGE_ALLOCATIONS.fetch_add(1, Ordering::Relaxed) % STAGGER_STEPS * STAGGER
}

pub fn allocate(bytes: usize) -> Option<DeviceAddress> {
    if let Some(layout) = heap_layout(bytes) {
        // SAFETY: the size is not 0.
        return Some(unsafe { std::alloc::alloc(layout) } as DeviceAddress).filter(|&address| address != 0);
    }
    let offset = stagger();
    Some((pages::map_huge(bytes.checked_add(offset)?)? + offset) as DeviceAddress)
}

/// The start and length of the mapping behind a large allocation.
fn mapping(address: DeviceAddress, bytes: usize) -> (usize, usize) {
    let offset = address as usize % HUGE_PAGE;
    (address as usize - offset, bytes + offset)
}

/// # Safety
/// The arguments are those of one `allocate`, whose memory is no longer used.
pub unsafe fn free(address: DeviceAddress, bytes: usize) {
    let (start, length) = mapping(address, bytes);
    // SAFETY: passed on from the caller.
    unsafe {
        match heap_layout(bytes) {
            Some(layout) => std::alloc::dealloc(address as _, layout),
            None => pages::unmap(start, length),
        }
    }
}

/// Lets the system take the pages if it runs short. Until then, reusing them costs no faults.
///
/// # Safety
/// As for [`free`].
pub unsafe fn discard(address: DeviceAddress, bytes: usize) {
    if heap_layout(bytes).is_none() {
        let (start, length) = mapping(address, bytes);
        // SAFETY: passed on from the caller.
        unsafe { libc::madvise(start as _, length / HUGE_PAGE * HUGE_PAGE, libc::MADV_FREE) };
    }
}
