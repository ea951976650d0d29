//! This library's own heap.

use std::alloc::{GlobalAlloc, Layout};
use std::ptr::null_mut;
use std::sync::Mutex;

/// Larger blocks have pages of their own.
const LARGEST_CLASS: usize = 16;
const SLAB: usize = 256 << 10;

/// For each power of two, the first free block of that size. A free block starts with the address of the next.
pub type Lists = [usize; LARGEST_CLASS + 1];

pub static FREE: Mutex<Lists> = Mutex::new([0; LARGEST_CLASS + 1]);

#[global_allocator]
static HEAP: Heap = Heap;

struct Heap;

fn class(layout: Layout) -> usize {
    layout.size().max(layout.align()).max(16).next_power_of_two().ilog2() as usize
}

/// Fresh memory, or null.
pub fn pages(bytes: usize, access: i32) -> *mut u8 {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: a new mapping affects no other.
    match unsafe { libc::mmap(null_mut(), bytes, access, flags, -1, 0) } {
        libc::MAP_FAILED => null_mut(),
        start => start.cast(),
    }
}

// SAFETY: a block is aligned to its size or to a page, and no type here asks for more than a page.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let (class, access) = (class(layout), libc::PROT_READ | libc::PROT_WRITE);
        if class > LARGEST_CLASS {
            return pages(layout.size(), access);
        }
        let first = &mut FREE.lock().unwrap()[class];
        if *first == 0 {
            let slab = pages(SLAB, access) as usize;
            if slab == 0 {
                return null_mut();
            }
            for block in (slab..slab + SLAB).step_by(1 << class) {
                // SAFETY: the block is within the new slab.
                unsafe { *(block as *mut usize) = std::mem::replace(first, block) };
            }
        }
        // SAFETY: the first block is free, so it holds a link.
        std::mem::replace(first, unsafe { *(*first as *const usize) }) as *mut u8
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller gives the block up, and its layout says where it came from.
        unsafe {
            match class(layout) {
                class @ ..=LARGEST_CLASS => {
                    let first = &mut FREE.lock().unwrap()[class];
                    *block.cast() = std::mem::replace(first, block as usize);
                }
                _ => _ = libc::munmap(block.cast(), layout.size()),
            }
        }
    }
}
