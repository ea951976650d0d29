//! What the table has decided about one construct.

use outboard_device::{Batch, DeviceAddress, Milestone, Timeline};

use super::blocks::Lease;
use super::table::{Entry, EntryId};
use crate::event::Recorder;

/// Where one item is.
#[derive(Clone, Copy, Debug, Default)]
pub struct Found {
    pub(super) entry: Option<EntryId>,
    /// The entry that holds the item's pointer.
    pub(super) holder: Option<EntryId>,
    /// Device address minus host address; 0 for an item that is absent.
    pub(super) shift: u64,
}

impl Found {
    #[inline]
    pub fn is_present(&self) -> bool {
        self.entry.is_some()
    }

    #[inline]
    pub fn translate(&self, host: usize) -> DeviceAddress {
        (host as u64).wrapping_add(self.shift)
    }
}

/// Reused from construct to construct, so that planning allocates nothing.
pub struct Plan {
    /// One for each item.
    pub found: Vec<Found>,
    pub batch: Batch,
    pub recorder: Recorder,
    /// Earlier constructs' milestones, which must be reached before this one goes on.
    pub(super) waits: Vec<Milestone>,
    /// The serial numbers of the entries that this construct made: after the first, up to the second.
    pub(super) serials: (u32, u32),
    /// The table's step in which this construct claimed its items.
    pub(super) claimed_in: u32,
    /// New entries, of which the first `placed` have device memory.
    pub(super) born: Vec<EntryId>,
    pub(super) placed: usize,
    pub(super) dying: Vec<EntryId>,
    /// Blocks that the batch reads although their entries stay with others.
    pub(super) pinned: Vec<(Lease, DeviceAddress)>,
    timeline: &'static Timeline,
    promise: Option<Milestone>,
}

impl Default for Plan {
    fn default() -> Self {
        Self {
            found: Vec::new(),
            batch: Batch::default(),
            recorder: Recorder::default(),
            waits: Vec::new(),
            serials: (0, 0),
            claimed_in: 0,
            born: Vec::new(),
            placed: 0,
            dying: Vec::new(),
            pinned: Vec::new(),
            // Entries may name it long after the plan is gone.
            timeline: Box::leak(Box::default()),
            promise: None,
        }
    }
}

impl Plan {
    /// Whether this construct made the entry.
    #[inline]
    pub(super) fn made(&self, entry: &Entry) -> bool {
        let (before, last) = self.serials;
        // The count wraps, so an ancient entry can have such a number; but it awaits nothing.
        last.wrapping_sub(entry.serial.get()) < last.wrapping_sub(before) && entry.pending.is_some()
    }

    /// Makes this construct wait for whatever is still on its way to or from the entry.
    #[inline]
    pub(super) fn follow(&mut self, entry: &mut Entry) {
        match entry.pending {
            Some(milestone) if self.promise == Some(milestone) => {}
            Some(milestone) if milestone.is_reached() => entry.pending = None,
            Some(milestone) if !self.waits.contains(&milestone) => self.waits.push(milestone),
            _ => {}
        }
    }

    /// The milestone for which later constructs wait, if they need what this one is moving.
    #[inline]
    pub(super) fn promise(&mut self) -> Milestone {
        *self.promise.get_or_insert_with(|| self.timeline.next())
    }

    /// The milestone that the caller must now see to, if any was promised.
    #[inline]
    pub fn take_promise(&mut self) -> Option<Milestone> {
        self.promise.take()
    }

    #[inline]
    pub fn must_wait(&self) -> bool {
        !self.waits.is_empty()
    }

    pub fn wait(&mut self) {
        self.waits.drain(..).for_each(Milestone::wait);
    }
}
