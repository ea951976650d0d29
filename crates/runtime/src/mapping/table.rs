//! One device's mappings, and the ways to find them.

use std::num::NonZeroU32;
use std::ops::Range;

use outboard_device::{DeviceAddress, Milestone};
use slab::Slab;

use super::address_map::AddressMap;
use super::blocks::{Blocks, Lease};
use super::loan::Lender;
use crate::error::{Data, Error, Result};
use crate::event::Mapping;
use crate::pool::Pool;
use crate::source::SourceText;

pub(super) const POINTER: usize = size_of::<u64>();

/// Names an entry, and nothing once that entry is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct EntryId {
    pub index: u32,
    pub serial: NonZeroU32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifetime {
    Counted,
    /// Counted, and made only to hold an attached pointer.
    Pointer,
    /// A `declare target` variable or function.
    Image,
    /// Until `omp_target_disassociate_ptr`.
    Associated,
    /// No longer mapped, but its last copy is under way.
    Leaving,
}

pub(super) struct Entry {
    pub begin: usize,
    pub end: usize,
    /// The base address of the item that made the entry. Pointers up to it match the entry.
    pub base: usize,
    /// Device address minus host address, once the entry is placed.
    pub shift: u64,
    pub count: u32,
    /// The `ompx_hold` count.
    pub holds: u32,
    pub serial: NonZeroU32,
    /// The last steps that changed each count: a construct changes it once, however many items it has.
    pub counted_in: u32,
    pub held_in: u32,
    /// The lender's epoch in which a thread last remembered this entry.
    pub lent_in: u32,
    pub pending: Option<Milestone>,
    pub name: SourceText,
    pub lease: Option<Lease>,
    pub lifetime: Lifetime,
    /// Begins at the start of a whole object, so any stricter alignment suits it too.
    pub is_whole: bool,
    pub has_attachments: bool,
}

impl Entry {
    #[inline]
    pub fn contains(&self, range: &Range<usize>) -> bool {
        self.begin <= range.start && range.end <= self.end
    }

    #[inline]
    pub fn device(&self, host: usize) -> DeviceAddress {
        (host as u64).wrapping_add(self.shift)
    }

    pub fn data(&self) -> Data {
        Data::new(self.name, self.begin..self.end)
    }

    pub fn mapping(&self) -> Mapping {
        let counted = !matches!(self.lifetime, Lifetime::Image | Lifetime::Associated);
        Mapping {
            host: self.begin..self.end,
            base: self.base,
            device: self.device(self.begin),
            count: counted.then_some(self.count),
            holds: self.holds,
            name: self.name,
        }
    }
}

/// What the index knows of an entry.
#[derive(Clone, Copy, Default)]
pub(super) struct Indexed {
    entry: u32,
    /// Saturated. It lets a search that misses leave the neighbouring entry out of the cache.
    size: u32,
}

#[derive(Default)]
pub struct Table {
    /// From each entry's first host address. Indexed entries never overlap.
    pub(super) index: AddressMap<Indexed>,
    pub(super) entries: Slab<Entry>,
    pub(super) blocks: Blocks,
    /// From the host address of each attached pointer to its value on the device.
    pub(super) attachments: AddressMap<DeviceAddress>,
    pub(super) lender: Lender,
    /// Counts the calls that change counts.
    pub(super) step: u32,
    /// That of the last entry made.
    pub(super) serial: u32,
}

impl Table {
    /// Moves whenever a construct maps or unmaps anything.
    #[inline]
    pub fn step(&self) -> u32 {
        self.step
    }

    /// Starts a step that no entry's stamps name.
    #[inline]
    pub(super) fn next_step(&mut self) {
        self.step = self.step.checked_add(1).unwrap_or_else(|| {
            self.entries.iter_mut().for_each(|(_, entry)| (entry.counted_in, entry.held_in) = (0, 0));
            1
        });
    }

    #[inline]
    pub(super) fn entry(&self, id: EntryId) -> Option<&Entry> {
        self.entries.get(id.index as usize).filter(|entry| entry.serial == id.serial)
    }

    #[inline]
    pub(super) fn entry_mut(&mut self, id: EntryId) -> Option<&mut Entry> {
        self.entries.get_mut(id.index as usize).filter(|entry| entry.serial == id.serial)
    }

    /// The entry, if it is still mapped.
    #[inline]
    pub(super) fn live_mut(&mut self, id: EntryId) -> Option<&mut Entry> {
        self.entry_mut(id).filter(|entry| entry.lifetime != Lifetime::Leaving)
    }

    #[inline]
    fn at(&self, Indexed { entry: index, .. }: Indexed) -> (EntryId, &Entry) {
        let entry = &self.entries[index as usize];
        (EntryId { index, serial: entry.serial }, entry)
    }

    /// The last entry that overlaps a range that is not empty, mapped or leaving.
    #[inline(always)]
    pub(super) fn last_indexed(&self, range: &Range<usize>) -> Option<(EntryId, &Entry)> {
        let (begin, indexed) = self.index.floor(range.end - 1)?;
        let may_reach = indexed.size == u32::MAX || begin + indexed.size as usize > range.start;
        may_reach.then(|| self.at(indexed)).filter(|(_, entry)| entry.end > range.start)
    }

    /// The last mapped entry that overlaps the range.
    #[inline(always)]
    pub(super) fn overlapping(&self, mut range: Range<usize>) -> Option<(EntryId, &Entry)> {
        while !range.is_empty() {
            match self.last_indexed(&range)? {
                (_, entry) if entry.lifetime == Lifetime::Leaving => range.end = entry.begin,
                found => return Some(found),
            }
        }
        None
    }

    #[inline]
    pub(super) fn containing(&self, range: Range<usize>) -> Option<(EntryId, &Entry)> {
        self.overlapping(range.clone()).filter(|(_, entry)| entry.contains(&range))
    }

    /// The entry that a pointer matches: the one it points into, or else one whose base lies beyond it.
    pub(super) fn matching(&self, pointer: usize) -> Option<EntryId> {
        let live = |(_, index)| Some(self.at(index)).filter(|(_, entry)| entry.lifetime != Lifetime::Leaving);
        let below = self.index.floor(pointer).and_then(live);
        below
            .filter(|(_, entry)| pointer < entry.end || pointer <= entry.base)
            .or_else(|| {
                self.index.above(pointer).next().and_then(live).filter(|(_, entry)| entry.base <= pointer)
            })
            .map(|(id, _)| id)
    }

    /// The device address of a host byte, if it is mapped; or the milestone after which to ask again.
    #[inline]
    pub fn translate(&self, host: usize) -> std::result::Result<Option<DeviceAddress>, Milestone> {
        let Some((_, entry)) = self.overlapping(host..host.saturating_add(1)) else { return Ok(None) };
        entry.pending.filter(|milestone| !milestone.is_reached()).map_or(Ok(Some(entry.device(host))), Err)
    }

    /// Adds an entry where no indexed one is.
    #[inline(always)]
    pub(super) fn insert(
        &mut self,
        range: Range<usize>,
        lifetime: Lifetime,
        name: SourceText,
    ) -> (EntryId, &mut Entry) {
        self.serial = self.serial.checked_add(1).unwrap_or(1);
        let serial = NonZeroU32::new(self.serial).expect("serial numbers skip 0");
        let slot = self.entries.vacant_entry();
        let id = EntryId { index: slot.key() as u32, serial };
        self.index.insert(
            range.start,
            Indexed { entry: id.index, size: range.len().try_into().unwrap_or(u32::MAX) },
        );
        self.lender.note_insertion();
        let entry = slot.insert(Entry {
            begin: range.start,
            end: range.end,
            base: range.start,
            shift: 0,
            count: 0,
            holds: 0,
            serial,
            counted_in: 0,
            held_in: 0,
            lent_in: 0,
            pending: None,
            name,
            lease: None,
            lifetime,
            is_whole: false,
            has_attachments: false,
        });
        (id, entry)
    }

    /// Takes an entry out of the index, unless a newer one already has.
    #[inline]
    pub(super) fn unindex(&mut self, id: EntryId, begin: usize) {
        match self.index.remove(begin) {
            Some(newer) if newer.entry != id.index => _ = self.index.insert(begin, newer),
            _ => {}
        }
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, id: EntryId, pool: &mut Pool) {
        let Some(&Entry { begin, shift, lease, .. }) = self.entry(id) else { return };
        self.unindex(id, begin);
        self.entries.remove(id.index as usize);
        if let Some(lease) = lease {
            self.blocks.release(lease, shift.wrapping_add(begin as u64), pool);
        }
    }

    /// Forgets the attached pointers in an entry that is going.
    #[inline]
    pub(super) fn detach_all(&mut self, id: EntryId) {
        let Some(&Entry { begin, end, has_attachments: true, .. }) = self.entry(id) else { return };
        self.attachments.remove_range(begin, end - 1);
    }

    /// Maps host memory onto device memory that someone else owns. Repeating that does nothing.
    pub fn bind(
        &mut self,
        host: Range<usize>,
        device: DeviceAddress,
        lifetime: Lifetime,
        name: SourceText,
    ) -> Result<()> {
        if let Some((_, entry)) = self.overlapping(host.clone()) {
            let same =
                entry.lifetime == lifetime && entry.contains(&host) && entry.device(host.start) == device;
            let taken = || Error::misuse(format!("{} is already mapped\nUnmap it first.", entry.data()));
            return same.then_some(()).ok_or_else(taken);
        }
        while let Some((leaving, &Entry { begin, .. })) = self.last_indexed(&host) {
            self.unindex(leaving, begin);
        }
        let (_, entry) = self.insert(host, lifetime, name);
        entry.shift = device.wrapping_sub(entry.begin as u64);
        Ok(())
    }

    pub fn disassociate(&mut self, host: usize, pool: &mut Pool) -> Result<Mapping> {
        let id = match self.overlapping(host..host.saturating_add(1)) {
            Some((_, entry)) if entry.holds > 0 => {
                return Err(Error::misuse(format!(
                    "{} is held by 'ompx_hold'\nEnd that region first.",
                    entry.data()
                )));
            }
            Some((id, entry)) if entry.lifetime == Lifetime::Associated && entry.begin == host => id,
            _ => {
                let advice = "Pass the host pointer that omp_target_associate_ptr was given.";
                return Err(Error::misuse(format!(
                    "{host:#x} is not associated with device memory\n{advice}"
                )));
            }
        };
        let mapping = self.entries[id.index as usize].mapping();
        self.drop_entry(id, pool);
        Ok(mapping)
    }

    /// Undoes the `bind` that was given this address and this very name.
    pub fn unbind(&mut self, host: usize, name: SourceText, pool: &mut Pool) {
        if let Some((id, _)) =
            self.overlapping(host..host.saturating_add(1)).filter(|(_, entry)| entry.name == name)
        {
            self.drop_entry(id, pool);
        }
    }

    /// Drops every mapping in a range of host memory, without copying.
    pub fn forget(&mut self, host: Range<usize>, pool: &mut Pool) {
        while let Some((id, _)) = self.overlapping(host.clone()) {
            self.drop_entry(id, pool);
        }
    }

    fn drop_entry(&mut self, id: EntryId, pool: &mut Pool) {
        if self.lender.is_current(self.entries[id.index as usize].lent_in) {
            self.recall_loans();
        }
        self.detach_all(id);
        self.remove(id, pool);
    }

    /// Drops the names that are stored in a range of host memory.
    pub fn forget_names(&mut self, host: Range<usize>) {
        for (_, entry) in self.entries.iter_mut().filter(|(_, entry)| host.contains(&entry.name.address())) {
            entry.name = SourceText::default();
        }
    }

    /// The device address of each attached pointer that is not aligned.
    pub fn unaligned_pointers(&self) -> Vec<DeviceAddress> {
        let place = |(host, _)| Some(self.containing(host..host + POINTER)?.1.device(host));
        self.attachments.above(0).filter_map(place).filter(|at| !at.is_multiple_of(POINTER as u64)).collect()
    }

    /// Every mapping, in order of host address.
    pub fn mappings(&self) -> Vec<Mapping> {
        let live = self.entries.iter().filter(|(_, entry)| entry.lifetime != Lifetime::Leaving);
        let mut mappings: Vec<Mapping> = live.map(|(_, entry)| entry.mapping()).collect();
        mappings.sort_unstable_by_key(|mapping| mapping.host.start);
        mappings
    }
}
