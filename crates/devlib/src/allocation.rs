//! The allocation routines of C and OpenMP, on the device's heap.

use core::ptr::null_mut;
use core::sync::atomic::Ordering::Relaxed;

use crate::heap::Heap;
use crate::mailbox::Kind;
use crate::platform::{self, foreign};
use crate::services::{self, HEAP_MARK};
use crate::{Opaque, export};

/// What `malloc` promises.
pub const ALIGN: usize = 16;
const MOST_REPORTS: u64 = 8;

/// There is none while a CPU image's constructors run, or under another runtime.
fn heap() -> Option<Heap> {
    let address = services::using(&HEAP_MARK).heap;
    // SAFETY: the runtime keeps the heap for as long as the image.
    (address != 0).then(|| unsafe { Heap::at(address) })
}

#[cfg(device = "cpu")]
pub fn has_heap() -> bool {
    heap().is_some()
}

/// Gives null, and says why, if there is no room.
#[inline(never)]
pub fn allocate(bytes: usize, align: usize) -> Opaque {
    let Some(heap) = heap() else { return foreign::allocate(bytes, align) };
    let (bytes, header) = (bytes as u64, heap.header());
    if let Some(address) = heap.allocate(bytes, align as u64, platform::thread_hash()) {
        return address as Opaque;
    }
    // Thousands of threads may fail together.
    if header.refused.swap(bytes + 1, Relaxed) != bytes + 1
        && header.reports.fetch_add(1, Relaxed) < MOST_REPORTS
    {
        platform::report(
            Kind::Warning,
            c"a kernel asked for %lu bytes, and the device's heap of %lu bytes has no room for them\n  Raise LIBOMPTARGET_HEAP_SIZE, or free more.",
            [bytes, heap.capacity()],
        );
    }
    null_mut()
}

#[inline(never)]
pub fn release(block: Opaque) {
    let is_freed = match heap().filter(|heap| heap.contains(block as u64)) {
        Some(heap) => heap.free(block as u64, platform::thread_hash()),
        None => block.is_null() || foreign::free(block),
    };
    if !is_freed {
        not_a_block(block);
    }
}

fn not_a_block(block: Opaque) -> ! {
    platform::report(
        Kind::Error,
        c"a kernel freed %p, which is not a live block of the device's heap",
        [block as u64],
    );
    platform::trap()
}

fn zeroed(block: Opaque, bytes: usize) -> Opaque {
    if !block.is_null() {
        // SAFETY: the callers have just allocated that many bytes.
        unsafe { block.write_bytes(0, bytes) };
    }
    block
}

/// `allocate` gives the new block, if the old one will not do.
unsafe fn resize(block: Opaque, bytes: usize, allocate: impl Fn() -> Opaque) -> Option<Opaque> {
    if block.is_null() {
        return Some(allocate());
    }
    let heap = heap().filter(|heap| heap.contains(block as u64))?;
    let old = heap.size_of(block as u64).unwrap_or_else(|| not_a_block(block)) as usize;
    let new = if bytes == 0 { null_mut() } else { allocate() };
    if !new.is_null() {
        // SAFETY: both blocks are live and that long.
        unsafe { new.copy_from_nonoverlapping(block, old.min(bytes)) };
    }
    if bytes == 0 || !new.is_null() {
        release(block);
    }
    Some(new)
}

export! {
    fn malloc(bytes: usize) -> Opaque { allocate(bytes, ALIGN) }
    fn free(block: Opaque) { release(block) }

    fn calloc(count: usize, each: usize) -> Opaque {
        let bytes = count.saturating_mul(each);
        zeroed(allocate(bytes, ALIGN), bytes)
    }

    fn aligned_alloc(align: usize, bytes: usize) -> Opaque {
        if align.is_power_of_two() { allocate(bytes, align) } else { null_mut() }
    }

    fn realloc(block: Opaque, bytes: usize) -> Opaque {
        resize(block, bytes, || allocate(bytes, ALIGN))
            .or_else(|| foreign::resize(block, bytes))
            .unwrap_or_else(|| not_a_block(block))
    }

    fn omp_aligned_alloc(align: usize, bytes: usize, allocator: usize) -> Opaque {
        if bytes == 0 || !align.is_power_of_two() {
            return null_mut();
        }
        foreign::allocate_with(allocator, bytes, align.max(ALIGN))
    }

    fn omp_alloc(bytes: usize, allocator: usize) -> Opaque { omp_aligned_alloc(ALIGN, bytes, allocator) }

    fn omp_aligned_calloc(align: usize, count: usize, each: usize, allocator: usize) -> Opaque {
        let bytes = count.saturating_mul(each);
        zeroed(omp_aligned_alloc(align, bytes, allocator), bytes)
    }

    fn omp_calloc(count: usize, each: usize, allocator: usize) -> Opaque {
        omp_aligned_calloc(ALIGN, count, each, allocator)
    }

    fn omp_realloc(block: Opaque, bytes: usize, allocator: usize, old_allocator: usize) -> Opaque {
        resize(block, bytes, || omp_alloc(bytes, allocator))
            .or_else(|| foreign::resize_with(block, bytes, allocator, old_allocator))
            .unwrap_or_else(|| not_a_block(block))
    }

    fn omp_free(block: Opaque, allocator: usize) {
        if heap().is_some_and(|heap| heap.contains(block as u64)) || !foreign::free_with(block, allocator) {
            release(block);
        }
    }
}
