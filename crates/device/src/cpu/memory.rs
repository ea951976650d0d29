//! The CPU device's memory: private mappings, on huge pages when they are large.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::{ALLOCATION_ALIGNMENT, DeviceAddress};

const PAGE: usize = 4096;
const HUGE_PAGE: usize = 2 << 20;

/// Large arrays start at different offsets into their huge pages. Equal offsets would put the
/// elements that a loop touches together into one cache set.
const STAGGER: usize = PAGE + ALLOCATION_ALIGNMENT;
const STAGGER_STEPS: usize = 15;

pub fn allocate(bytes: usize) -> Option<DeviceAddress> {
    static LARGE_ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);
    if bytes < HUGE_PAGE {
        return map(bytes).map(|address| address as DeviceAddress);
    }
    let offset = LARGE_ALLOCATIONS.fetch_add(1, Ordering::Relaxed) % STAGGER_STEPS * STAGGER;
    let length = bytes.checked_add(offset)?.checked_next_multiple_of(PAGE)?;
    let mapped = map(length.checked_add(HUGE_PAGE)?)?;
    let start = mapped.next_multiple_of(HUGE_PAGE);
    // SAFETY: all three ranges are parts of the mapping just made.
    unsafe {
        libc::munmap(mapped as _, start - mapped);
        libc::munmap((start + length) as _, mapped + HUGE_PAGE - start);
        libc::madvise(start as _, length, libc::MADV_HUGEPAGE);
    }
    Some((start + offset) as DeviceAddress)
}

fn map(bytes: usize) -> Option<usize> {
    let (access, sharing) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: a new anonymous mapping affects no existing memory.
    let address = unsafe { libc::mmap(std::ptr::null_mut(), bytes, access, sharing, -1, 0) };
    (address != libc::MAP_FAILED).then_some(address as usize)
}

/// The start and length of the mapping behind an allocation.
fn mapping(address: DeviceAddress, bytes: usize) -> (*mut libc::c_void, usize) {
    let offset = if bytes < HUGE_PAGE { 0 } else { address as usize % HUGE_PAGE };
    ((address as usize - offset) as _, bytes + offset)
}

/// # Safety
/// The arguments are those of one `allocate`, whose memory is no longer used.
pub unsafe fn free(address: DeviceAddress, bytes: usize) {
    let (start, length) = mapping(address, bytes);
    // SAFETY: passed on from the caller.
    unsafe { libc::munmap(start, length) };
}

/// Lets the system take the pages if it runs short. Until then, reusing them costs no faults.
///
/// # Safety
/// As for [`free`].
pub unsafe fn discard(address: DeviceAddress, bytes: usize) {
    let (start, length) = mapping(address, bytes);
    // SAFETY: passed on from the caller.
    unsafe { libc::madvise(start, length / HUGE_PAGE * HUGE_PAGE, libc::MADV_FREE) };
}
