//! The library's own heap, which puts large allocations on huge pages.
//!
//! A table of many mappings is searched at random, and a long list of items is written once into fresh
//! memory. On small pages, address translation and page faults take most of their time.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::{self, null_mut};
use std::sync::Mutex;

use outboard_device::ALLOCATION_ALIGNMENT;
use outboard_device::cpu::pages::{self, HUGE_PAGE};

use crate::ending;

/// Less than this goes to `malloc`, so that a small program never touches a huge page.
const SMALLEST_SHARING: usize = 96 << 10;
/// From this size an allocation has pages of its own.
const SMALLEST_ALONE: usize = HUGE_PAGE / 2;
/// The alignment of everything that does not come from `malloc`. A shared page starts with its count.
const ALIGNMENT: usize = 256;

/// The next free address in the huge page that is being filled, or 0.
static NEXT: Mutex<usize> = Mutex::new(0);

#[global_allocator]
static HEAP: Heap = Heap;

struct Heap;

#[inline]
fn is_small(layout: Layout) -> bool {
    layout.size() < SMALLEST_SHARING || layout.align() > ALIGNMENT
}

/// How many allocations use the shared page that holds `address`. `NEXT`'s lock guards it.
fn users(address: usize) -> *mut usize {
    (address - address % HUGE_PAGE) as *mut usize
}

#[cold]
fn allocate_large(bytes: usize) -> Option<usize> {
    if bytes >= SMALLEST_ALONE {
        return pages::map_huge(bytes.checked_next_multiple_of(HUGE_PAGE)?);
    }
    let mut next = NEXT.lock().ok()?;
    let bytes = bytes.next_multiple_of(ALIGNMENT);
    if *next == 0 || *next % HUGE_PAGE + bytes >= HUGE_PAGE {
        *next = pages::map_huge(HUGE_PAGE)? + ALIGNMENT;
    }
    // SAFETY: the page is mapped, and the lock is held.
    unsafe { *users(*next) += 1 };
    *next += bytes;
    Some(*next - bytes)
}

/// # Safety
/// The arguments are those of one `allocate_large`.
#[cold]
unsafe fn free_large(address: usize, bytes: usize) {
    if bytes >= SMALLEST_ALONE {
        // SAFETY: passed on from the caller.
        return unsafe { pages::unmap(address, bytes.next_multiple_of(HUGE_PAGE)) };
    }
    let Ok(mut next) = NEXT.lock() else { return };
    let page = users(address);
    // SAFETY: the page is mapped while it has users, and the lock is held.
    unsafe {
        *page -= 1;
        if *page == 0 && page == users(*next) {
            *next = page as usize + ALIGNMENT;
        } else if *page == 0 {
            pages::unmap(page as usize, HUGE_PAGE);
        }
    }
}

/// The CPU device copes with a refusal, and its memory is told by its alignment. Anything else would end
/// in Rust's own abort, which loses the program's buffered output.
#[inline]
fn granted(pointer: *mut u8, layout: Layout) -> *mut u8 {
    if pointer.is_null() && layout.align() != ALLOCATION_ALIGNMENT {
        ending::out_of_memory(layout.size());
    }
    pointer
}

// SAFETY: a layout always leads to the same one of the three sources, each of which honours it.
unsafe impl GlobalAlloc for Heap {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let pointer = if is_small(layout) {
            // SAFETY: passed on from the caller.
            unsafe { System.alloc(layout) }
        } else {
            allocate_large(layout.size()).map_or(null_mut(), ptr::with_exposed_provenance_mut)
        };
        granted(pointer, layout)
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: passed on from the caller.
        unsafe {
            let new = Layout::from_size_align_unchecked(bytes, layout.align());
            if is_small(layout) && is_small(new) {
                return granted(System.realloc(pointer, layout, bytes), new);
            }
            if !is_small(layout) && (SMALLEST_ALONE..bytes).contains(&layout.size()) {
                let [old_bytes, new_bytes] =
                    [layout.size(), bytes].map(|size| size.next_multiple_of(HUGE_PAGE));
                let grown = pages::grow(pointer as usize, old_bytes, new_bytes);
                return granted(grown.map_or(null_mut(), ptr::with_exposed_provenance_mut), new);
            }
            let moved = self.alloc(new);
            if !moved.is_null() {
                ptr::copy_nonoverlapping(pointer, moved, layout.size().min(bytes));
                self.dealloc(pointer, layout);
            }
            moved
        }
    }

    #[inline]
    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: passed on from the caller.
        unsafe {
            if is_small(layout) {
                System.dealloc(pointer, layout)
            } else {
                free_large(pointer as usize, layout.size())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn allocations_of_every_size_keep_their_contents() {
        let mut live: Vec<Vec<u8>> = Vec::new();
        for round in 0..300usize {
            live.push(vec![round as u8; 1 + round * 104_729 % (3 << 19)]);
            let grown = &mut live[round * 5 % (round / 3 + 1)];
            grown.resize((grown.len() * 3 / 2).min(6 << 20), grown[0]);
            if round % 3 > 0 {
                let gone = live.swap_remove(round * 7 % live.len());
                assert!(gone.iter().step_by(61).chain(gone.last()).all(|&byte| byte == gone[0]));
            }
        }
    }
}
