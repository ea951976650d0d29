//! Gives new entries their device memory.
//!
//! The small entries of one construct share a block. That is one request to the pool, and lets a
//! device move them in one transfer.

use std::ops::Range;

use outboard_device::{ALLOCATION_ALIGNMENT, DeviceAddress};

use super::blocks::Lease;
use super::plan::Plan;
use super::table::{Entry, EntryId, Table};
use crate::error::Data;
use crate::event::Event;
use crate::item::{Item, MapFlags};
use crate::pool::{Pool, Shortfall};

const LARGEST_SHARING_ENTRY: usize = 32 << 10;
/// Also the most memory that one small entry can keep from being reused.
const LARGEST_SHARED_BLOCK: usize = 1 << 20;
const PAGE: usize = 4096;

/// The strictest alignment that a whole object with this place and size can have been declared with.
#[inline]
pub fn alignment(begin: usize, size: usize) -> usize {
    let [of_begin, of_size] = [begin, size].map(|value| 1 << (value | PAGE).trailing_zeros());
    // A variable can ask for more than its size; a type's size is a multiple of its alignment.
    of_begin.min(ALLOCATION_ALIGNMENT.max(of_size))
}

impl Entry {
    #[inline]
    fn size(&self) -> usize {
        self.end - self.begin
    }

    #[inline]
    fn alignment(&self) -> usize {
        let size = self.size();
        match self.is_whole {
            true if size < PAGE => alignment(self.begin, size),
            // A member further in may need more than the first byte has, but is no larger than the whole.
            _ => alignment(self.begin, size).max((1 << size.ilog2()).min(ALLOCATION_ALIGNMENT)),
        }
    }

    /// How far past `device` the entry goes. A large array is moved onto a boundary: `malloc` leaves
    /// it 16 bytes off one, which slows every kernel over it.
    #[inline]
    fn offset_from(&self, device: DeviceAddress) -> usize {
        let begin = if self.is_whole { 0 } else { self.begin };
        begin.wrapping_sub(device as usize) & (self.alignment() - 1)
    }

    #[inline]
    fn shares_block(&self) -> bool {
        self.size() <= LARGEST_SHARING_ENTRY && self.alignment() <= ALLOCATION_ALIGNMENT
    }
}

impl Table {
    /// Places the construct's new entries. After a shortfall, it goes on where it stopped.
    #[inline]
    pub fn place(&mut self, plan: &mut Plan, pool: &mut Pool) -> Result<(), Shortfall> {
        while plan.placed < plan.born.len() {
            let (entries, bytes) = self.measure(&plan.born[plan.placed..], pool);
            let group = &plan.born[plan.placed..][..entries];
            // An entry is gone already if its library has been closed meanwhile.
            let mut members = group.iter().filter_map(|&id| self.entry(id));
            if let Some(first) = members.next() {
                let block = pool.take(bytes)?;
                let (start, users) = (block.address, 1 + members.count());
                let (mut next, first) = (start, start + first.offset_from(start) as u64);
                let lease = self.blocks.lease(block, users, first);
                for &id in group {
                    let Some(entry) = self.entry_mut(id) else { continue };
                    let device = next + entry.offset_from(next) as u64;
                    (entry.shift, entry.lease) = (device.wrapping_sub(entry.begin as u64), Some(lease));
                    next = device + entry.size() as u64;
                    plan.recorder.record(|| Event::Created(entry.mapping()));
                }
                if users > 1 {
                    plan.batch.unset.push(start..next);
                }
            }
            plan.placed += entries;
        }
        Ok(())
    }

    /// How many of these entries go in the next block, and its size.
    #[inline]
    fn measure(&self, entries: &[EntryId], pool: &Pool) -> (usize, usize) {
        let (mut bytes, mut strictest) = (0, 0);
        for (count, &id) in entries.iter().enumerate() {
            let Some(entry) = self.entry(id) else { continue };
            let end = (bytes + entry.offset_from(bytes as u64)).saturating_add(entry.size());
            match (entry.shares_block() && !pool.is_off(), bytes) {
                (false, 0) => {
                    let slack = entry.alignment().saturating_sub(ALLOCATION_ALIGNMENT);
                    return (count + 1, end.saturating_add(slack));
                }
                (true, _) if end <= LARGEST_SHARED_BLOCK => {
                    (bytes, strictest) = (end, strictest.max(entry.alignment()))
                }
                _ => return (count, bytes.max(strictest)),
            }
        }
        (entries.len(), bytes.max(strictest))
    }

    /// A range of one block, of at most `limit` bytes, with new entries that the exit would copy back.
    pub fn small_results(&self, items: &[Item], plan: &Plan, limit: u64) -> Option<Range<DeviceAddress>> {
        let mut results: Option<(Lease, Range<DeviceAddress>)> = None;
        for (_, found) in items.iter().zip(&plan.found).filter(|(item, _)| item.has(MapFlags::FROM)) {
            let Some(entry) = found.entry.and_then(|id| self.entry(id)).filter(|entry| plan.made(entry))
            else {
                continue;
            };
            let (block, own) = (entry.lease?, entry.device(entry.begin)..entry.device(entry.end));
            let (first_block, so_far) = results.clone().unwrap_or((block, own.clone()));
            let both = so_far.start.min(own.start)..so_far.end.max(own.end);
            // Unless all come early, the exit must wait for the device anyway.
            results = Some(
                Some((block, both))
                    .filter(|(_, both)| block == first_block && both.end - both.start <= limit)?,
            );
        }
        // After a wait, other constructs have come between already.
        results.map(|(_, range)| range).filter(|_| plan.claimed_in == self.step)
    }

    /// The entry for which `place` last fell short.
    pub fn unplaced(&self, plan: &Plan) -> Option<Data> {
        self.entry(*plan.born.get(plan.placed)?).map(Entry::data)
    }
}
