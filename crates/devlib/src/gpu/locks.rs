//! Locks and critical sections.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::platform::{self, LANES_RUN_ALONE, thread_in_block};
use crate::{Opaque, export};

/// Fits in `omp_lock_t` and in `omp_nest_lock_t`.
#[repr(C)]
struct Lock {
    /// 0 while it is free.
    holder: AtomicU32,
    depth: AtomicU32,
}

/// Differs between all of a kernel's threads that can be running at once.
fn identity() -> u32 {
    1 << 31 | platform::team().number << 10 | thread_in_block().number
}

impl Lock {
    fn try_take(&self) -> bool {
        self.holder.compare_exchange(0, identity(), Acquire, Relaxed).is_ok()
    }

    fn is_held_in_own_warp(&self) -> bool {
        (self.holder.load(Relaxed) ^ identity()) < platform::warp_size()
    }

    fn take(&self) {
        loop {
            let is_taken = self.try_take();
            let is_taken_nearby = !LANES_RUN_ALONE && platform::ballot(u64::MAX, is_taken) != 0;
            if is_taken {
                return;
            }
            // The holder could not go on until this thread has left the loop.
            if is_taken_nearby && self.is_held_in_own_warp() {
                platform::fail(
                    c"a thread waits for a lock that its own wavefront holds, which on this GPU would never end\n  Use 'atomic', 'critical' in C or C++, or a loop around omp_test_lock.",
                    [],
                );
            }
            platform::pause();
        }
    }

    fn is_own(&self) -> bool {
        self.holder.load(Relaxed) == identity()
    }

    /// Only the holder uses the depth.
    fn deepen(&self, by: i32) -> u32 {
        let depth = self.depth.load(Relaxed).wrapping_add_signed(by);
        self.depth.store(depth, Relaxed);
        depth
    }
}

export! {
    fn omp_init_lock(lock: &Lock) { lock.holder.store(0, Relaxed) }
    fn omp_init_lock_with_hint(lock: &Lock, _: u32) { omp_init_lock(lock) }
    fn omp_destroy_lock(_: &Lock) {}
    fn omp_set_lock(lock: &Lock) { lock.take() }
    fn omp_test_lock(lock: &Lock) -> i32 { lock.try_take().into() }
    fn omp_unset_lock(lock: &Lock) { lock.holder.store(0, Release) }

    fn omp_init_nest_lock(lock: &Lock) {
        lock.depth.store(0, Relaxed);
        omp_init_lock(lock);
    }

    fn omp_init_nest_lock_with_hint(lock: &Lock, _: u32) { omp_init_nest_lock(lock) }
    fn omp_destroy_nest_lock(_: &Lock) {}

    fn omp_set_nest_lock(lock: &Lock) {
        if !lock.is_own() {
            lock.take();
        }
        lock.deepen(1);
    }

    fn omp_test_nest_lock(lock: &Lock) -> u32 {
        if lock.is_own() || lock.try_take() { lock.deepen(1) } else { 0 }
    }

    fn omp_unset_nest_lock(lock: &Lock) {
        if lock.deepen(-1) == 0 {
            omp_unset_lock(lock);
        }
    }

    // clang lets a warp's threads come here one at a time.
    fn __kmpc_critical(_: Opaque, _: i32, lock: &Lock) { lock.take() }
    fn __kmpc_critical_with_hint(_: Opaque, _: i32, lock: &Lock, _: u32) { lock.take() }
    fn __kmpc_end_critical(_: Opaque, _: i32, lock: &Lock) { omp_unset_lock(lock) }
}
