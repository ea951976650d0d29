//! Milestones that lie before a kernel in its queue.
//!
//! The batch's own thread waits only for the end of the queue, and the kernel may be waiting for a thread
//! that needs the milestone. So the rare thread that does need one asks the GPU itself.

use std::sync::Mutex;

use crate::Milestone;

/// Asks, from any thread and without waiting, whether a queue has passed a marker.
pub struct Probe {
    pub gpu: usize,
    pub marker: u64,
    /// It may be called until the queue has another batch, or is dropped.
    pub is_passed: unsafe fn(gpu: usize, marker: u64) -> bool,
}

static MARKED: Mutex<Vec<(Milestone, Probe)>> = Mutex::new(Vec::new());

/// # Safety
/// The probe stays valid until the milestone is withdrawn.
pub unsafe fn publish(milestone: Milestone, probe: Probe) {
    MARKED.lock().unwrap().push((milestone, probe));
}

/// After this no other thread reaches it, which could set its timeline back.
pub fn withdraw(milestone: Milestone) {
    MARKED.lock().unwrap().retain(|(other, _)| *other != milestone);
}

/// Reaches the milestone if its queue has got there.
pub fn look_for(milestone: Milestone) {
    let Ok(marked) = MARKED.try_lock() else { return };
    let Some((_, probe)) = marked.iter().find(|(other, _)| *other == milestone) else { return };
    // SAFETY: it has not been withdrawn.
    if unsafe { (probe.is_passed)(probe.gpu, probe.marker) } {
        milestone.reach();
    }
}
