//! Memory that generated code asks for: variables that threads share, `allocate` clauses, and `new`.

use super::state::{self, shared};
use crate::allocation::{self, ALIGN};
use crate::platform::{self, thread_in_block};
use crate::{Opaque, export};

const STACK_BYTES: usize = 512;
/// The handle of an allocator with traits is this, plus its alignment.
const CUSTOM: usize = 1 << 62;
const ALIGNMENT_TRAIT: u32 = 2;
const DEFAULT_ALLOCATOR: usize = 1;

#[repr(C, align(16))]
struct Stack([u8; STACK_BYTES]);

#[repr(C)]
struct Trait {
    key: u32,
    value: usize,
}

shared! {
    /// The first choice for the main thread's variables that its workers use.
    STACK: Stack;
    STACK_USED: u32;
}

pub fn reset() {
    STACK_USED.set(0);
}

fn or_fail(block: Opaque, bytes: usize) -> Opaque {
    if block.is_null() {
        platform::fail(c"a kernel cannot go on without %lu bytes of the device's heap", [bytes as u64]);
    }
    block
}

/// For callers that cannot take null.
#[inline(never)]
pub fn required(bytes: usize) -> Opaque {
    or_fail(allocation::allocate(bytes, ALIGN), bytes)
}

pub fn allocate_with(allocator: usize, bytes: usize, align: usize) -> Opaque {
    allocation::allocate(bytes, align.max(allocator.saturating_sub(CUSTOM)))
}

export! {
    // The optimiser looks for calls to these two, and moves most variables to better places.
    #[inline(never)]
    fn __kmpc_alloc_shared(bytes: usize) -> Opaque {
        if !state::is_spmd() && thread_in_block().number == state::main_thread() {
            let used = STACK_USED.get() as usize;
            if bytes < STACK_BYTES - used {
                STACK_USED.set((used + bytes).next_multiple_of(ALIGN) as u32);
                return STACK.address().cast::<u8>().add(used);
            }
        }
        required(bytes)
    }

    #[inline(never)]
    fn __kmpc_free_shared(block: Opaque, _: usize) {
        match (block as usize).wrapping_sub(STACK.address() as usize) {
            offset @ ..STACK_BYTES => STACK_USED.set(offset as u32),
            _ => allocation::release(block),
        }
    }

    fn __kmpc_aligned_alloc(_: i32, align: usize, bytes: usize, allocator: usize) -> Opaque {
        or_fail(allocate_with(allocator, bytes, align), bytes)
    }

    fn __kmpc_alloc(thread: i32, bytes: usize, allocator: usize) -> Opaque {
        __kmpc_aligned_alloc(thread, ALIGN, bytes, allocator)
    }

    fn __kmpc_free(_: i32, block: Opaque, _: usize) { allocation::release(block) }

    fn omp_init_allocator(_: usize, count: i32, traits: *const Trait) -> usize {
        let mut traits = (0..count.max(0) as usize).map(|index| &*traits.add(index));
        let align = traits.find(|it| it.key == ALIGNMENT_TRAIT && it.value.is_power_of_two());
        CUSTOM + align.map_or(ALIGN, |it| it.value)
    }

    fn __kmpc_init_allocator(_: i32, space: usize, count: i32, traits: *const Trait) -> usize {
        omp_init_allocator(space, count, traits)
    }

    fn omp_destroy_allocator(_: usize) {}
    fn __kmpc_destroy_allocator(_: i32, _: usize) {}
    fn omp_get_default_allocator() -> usize { DEFAULT_ALLOCATOR }

    fn __kmpc_get_dynamic_shared() -> Opaque { platform::dynamic_shared_memory() }
    fn llvm_omp_target_dynamic_shared_alloc() -> Opaque { platform::dynamic_shared_memory() }
    fn llvm_omp_get_dynamic_shared() -> Opaque { platform::dynamic_shared_memory() }

    // `new` and `delete`, for single objects and arrays, with and without a size and an alignment.
    fn _Znwm(bytes: usize) -> Opaque { required(bytes) }
    fn _Znam(bytes: usize) -> Opaque { required(bytes) }
    fn _ZnwmSt11align_val_t(bytes: usize, align: usize) -> Opaque { __kmpc_aligned_alloc(0, align, bytes, 0) }
    fn _ZnamSt11align_val_t(bytes: usize, align: usize) -> Opaque { __kmpc_aligned_alloc(0, align, bytes, 0) }
    fn _ZdlPv(block: Opaque) { allocation::release(block) }
    fn _ZdaPv(block: Opaque) { allocation::release(block) }
    fn _ZdlPvm(block: Opaque, _: usize) { allocation::release(block) }
    fn _ZdaPvm(block: Opaque, _: usize) { allocation::release(block) }
    fn _ZdlPvSt11align_val_t(block: Opaque, _: usize) { allocation::release(block) }
    fn _ZdaPvSt11align_val_t(block: Opaque, _: usize) { allocation::release(block) }
    fn _ZdlPvmSt11align_val_t(block: Opaque, _: usize, _: usize) { allocation::release(block) }
    fn _ZdaPvmSt11align_val_t(block: Opaque, _: usize, _: usize) { allocation::release(block) }
}
