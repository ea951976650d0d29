//! Barriers, and the constructs that pick one thread of a team.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::state::{self, IN_REGION, NARROWED_TO, shared};
use crate::platform::{self, thread_in_block};
use crate::{Opaque, export};

shared! {
    /// The warps that have arrived, and from bit 8 up, how often all have.
    ARRIVALS: u32;
}

pub fn reset() {
    ARRIVALS.set(0);
}

/// The lanes of the calling thread's warp that are among the block's first `threads`.
pub fn lanes_among(threads: u32) -> u64 {
    let warp = platform::warp_size();
    let lanes = (threads - (thread_in_block().number & !(warp - 1))).min(warp);
    u64::MAX >> (64 - lanes)
}

/// A barrier for the block's first `threads`, while the others wait elsewhere.
#[inline(never)]
fn sync_by_counting(threads: u32) {
    let (warp, lanes) = (platform::warp_size(), lanes_among(threads));
    // SAFETY: while a region runs, it is only used as an atomic.
    let arrivals = unsafe { AtomicU32::from_ptr(ARRIVALS.address()) };
    platform::fence_block();
    platform::sync_lanes(lanes);
    if threads > warp && thread_in_block().number.is_multiple_of(warp) {
        let (before, warps) = (arrivals.fetch_add(1, Relaxed), threads.div_ceil(warp));
        if (before & 0xff) + 1 == warps {
            arrivals.fetch_add(0x100 - warps, Relaxed);
        }
        while arrivals.load(Relaxed) >> 8 == before >> 8 {
            platform::pause();
        }
    }
    platform::sync_lanes(lanes);
    platform::fence_block();
}

pub fn sync_team() {
    if state::nesting() != 0 {
        return;
    }
    // In an SPMD kernel that covers the sequential code too, which all threads run.
    if state::is_spmd() && NARROWED_TO.get() == 0 {
        return platform::sync_block_aligned();
    }
    let threads = state::thread_in_region().count;
    if IN_REGION.get() != 0 && threads > 1 && !platform::try_sync_first(threads) {
        sync_by_counting(threads);
    }
}

export! {
    fn __kmpc_barrier(_: Opaque, _: i32) { sync_team() }
    fn __kmpc_barrier_simple_spmd(_: Opaque, _: i32) { platform::sync_block_aligned() }
    fn __kmpc_barrier_simple_generic(_: Opaque, _: i32) { platform::sync_block() }
    fn __kmpc_flush(_: Opaque) { platform::fence_system() }
    fn __kmpc_warp_active_thread_mask() -> u64 { platform::active_lanes() }
    fn __kmpc_syncwarp(lanes: u64) { platform::sync_lanes(lanes) }

    fn __kmpc_masked(_: Opaque, thread: i32, filter: u32) -> i32 { (state::thread_of(thread).number == filter).into() }
    fn __kmpc_master(location: Opaque, thread: i32) -> i32 { __kmpc_masked(location, thread, 0) }
    fn __kmpc_single(location: Opaque, thread: i32) -> i32 { __kmpc_masked(location, thread, 0) }
    fn __kmpc_end_masked(_: Opaque, _: i32) {}
    fn __kmpc_end_master(_: Opaque, _: i32) {}
    fn __kmpc_end_single(_: Opaque, _: i32) {}
    fn __kmpc_scope(_: Opaque, _: i32, _: Opaque) {}
    fn __kmpc_end_scope(_: Opaque, _: i32, _: Opaque) {}

    // Cancellation is off, as `omp_get_cancellation` says.
    fn __kmpc_cancel(_: Opaque, _: i32, _: i32) -> i32 { 0 }
    fn __kmpc_cancellationpoint(_: Opaque, _: i32, _: i32) -> i32 { 0 }
    fn __kmpc_cancel_barrier(_: Opaque, _: i32) -> i32 {
        sync_team();
        0
    }
}
