//! The CPU device. Teams and threads come from the runtime, which binds the `__outboard_` names when it
//! loads the image. The rest is libomp's and the C library's.

use core::ffi::CStr;

use crate::mailbox::Kind;
use crate::share::Member;
use crate::{Opaque, export};

/// Each core has a cache of its own, and wants a block of iterations.
pub const NEIGHBOURS_SHARE_LOADS: bool = false;

unsafe extern "C" {
    safe fn __outboard_start_league(kernel_environment: Opaque) -> i32;
    safe fn __outboard_parallel(location: Opaque, threads: i32, body: Opaque, words: Opaque, count: usize);
    #[link_name = "__outboard_team"]
    pub safe fn team() -> Member;
    safe fn omp_get_thread_num() -> u32;
    safe fn omp_get_num_threads() -> u32;
    safe fn pthread_self() -> u64;
    fn snprintf(text: *mut u8, room: usize, format: *const i8, ...) -> i32;
    fn dprintf(file: i32, format: *const i8, ...) -> i32;
    #[link_name = "abort"]
    pub safe fn trap() -> !;
}

pub fn thread_in_team() -> Member {
    Member { number: omp_get_thread_num(), count: omp_get_num_threads() }
}

pub fn thread_hash() -> u32 {
    (pthread_self().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as u32
}

/// The format takes the arguments, of which there are two at most.
pub fn report<const N: usize>(kind: Kind, format: &CStr, arguments: [u64; N]) {
    let (mut text, argument) = ([0; 256], |index: usize| arguments.get(index).copied().unwrap_or(0));
    let word = if kind == Kind::Error { c"error" } else { c"warning" };
    // SAFETY: the formats get what they ask for, and the text is cut to its room.
    unsafe {
        snprintf(text.as_mut_ptr(), text.len(), format.as_ptr(), argument(0), argument(1));
        dprintf(2, c"outboard: %s: %s\n".as_ptr(), word.as_ptr(), text.as_ptr());
    }
}

/// Memory that is not the heap's: the C library's, and that of allocators which the program defines.
pub mod foreign {
    use crate::{Opaque, allocation};

    /// Handles up to this are predefined allocators. Of those, the first few are plain memory.
    const LAST_PLAIN_ALLOCATOR: usize = 8;

    unsafe extern "C" {
        safe fn __libc_memalign(align: usize, bytes: usize) -> Opaque;
        safe fn __libc_realloc(block: Opaque, bytes: usize) -> Opaque;
        safe fn __libc_free(block: Opaque);
        safe fn __kmpc_global_thread_num(location: usize) -> i32;
        safe fn omp_get_default_allocator() -> usize;
        safe fn __kmpc_aligned_alloc(thread: i32, align: usize, bytes: usize, allocator: usize) -> Opaque;
        safe fn __kmpc_realloc(thread: i32, block: Opaque, bytes: usize, new: usize, old: usize) -> Opaque;
        safe fn __kmpc_free(thread: i32, block: Opaque, allocator: usize);
    }

    pub fn allocate(bytes: usize, align: usize) -> Opaque {
        __libc_memalign(align, bytes)
    }

    pub fn resize(block: Opaque, bytes: usize) -> Option<Opaque> {
        Some(__libc_realloc(block, bytes))
    }

    pub fn free(block: Opaque) -> bool {
        __libc_free(block);
        true
    }

    pub fn allocate_with(allocator: usize, bytes: usize, align: usize) -> Opaque {
        let chosen = if allocator == 0 { omp_get_default_allocator() } else { allocator };
        if chosen <= LAST_PLAIN_ALLOCATOR && allocation::has_heap() {
            return allocation::allocate(bytes, align);
        }
        __kmpc_aligned_alloc(__kmpc_global_thread_num(0), align, bytes, chosen)
    }

    pub fn resize_with(block: Opaque, bytes: usize, new: usize, old: usize) -> Option<Opaque> {
        Some(__kmpc_realloc(__kmpc_global_thread_num(0), block, bytes, new, old))
    }

    pub fn free_with(block: Opaque, allocator: usize) -> bool {
        __kmpc_free(__kmpc_global_thread_num(0), block, allocator);
        true
    }
}

export! {
    fn __kmpc_target_init(kernel_environment: Opaque, _: Opaque) -> i32 {
        __outboard_start_league(kernel_environment)
    }

    fn __kmpc_target_deinit() {}

    fn __kmpc_parallel_60(
        location: Opaque, _: i32, condition: i32, threads: i32, _: i32,
        body: Opaque, _: Opaque, words: Opaque, count: usize, _: i32,
    ) {
        __outboard_parallel(location, if condition == 0 { 1 } else { threads }, body, words, count);
    }
}
