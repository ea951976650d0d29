//! Sees how many teams and threads a kernel really has, by looking when its first thread calls libomp.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::{region, teams};

static ASKERS: AtomicUsize = AtomicUsize::new(0);

thread_local!(static MOST: Cell<[u32; 2]> = const { Cell::new([1; 2]) });

/// Gives the most teams, and threads in a team, that the kernels had which `run` ran.
pub fn measure<R>(run: impl FnOnce() -> R) -> (R, [u32; 2]) {
    ASKERS.fetch_add(1, Relaxed);
    MOST.set([1; 2]);
    let result = run();
    ASKERS.fetch_sub(1, Relaxed);
    (result, MOST.get())
}

#[inline]
pub fn is_asked_for() -> bool {
    ASKERS.load(Relaxed) > 0
}

#[inline]
pub fn sample() {
    if is_asked_for() {
        note([teams::num_teams() as u32, (region::libomp().omp_get_num_threads)() as u32]);
    }
}

#[cold]
pub fn note(seen: [u32; 2]) {
    MOST.set([0, 1].map(|axis| MOST.get()[axis].max(seen[axis])));
}
