//! Entry to a data environment: `claim`, then `place`, then `plan_entry`.

use std::ops::Range;

use outboard_device::{Op, Route};

use super::plan::{Found, Plan};
use super::table::{Entry, EntryId, Lifetime, POINTER, Table};
use crate::error::{Error, Result};
use crate::event::Event;
use crate::item::{Item, MapFlags};

const LONG_LIST: usize = 256;

#[derive(Clone, Copy, Debug, Default)]
pub struct Rules {
    /// Under `requires unified_shared_memory`, the device uses the host's own copy.
    pub unified_memory: bool,
    /// Attach a pointer even if neither it nor its pointee is new.
    pub always_attach: bool,
}

impl Item {
    /// Whether the item changes the count of the entry that it finds.
    #[inline]
    pub(super) fn counts(&self, entry: &Entry) -> bool {
        self.counts_if((entry.begin..entry.end).contains(&self.begin))
    }

    #[inline]
    pub(super) fn counts_if(&self, begins_in_entry: bool) -> bool {
        // The two ends of a `use_device_ptr` region need not find the same entry.
        const LOOKS_ONLY: MapFlags = MapFlags::RETURNED.union(MapFlags::MAPPER_ROOT);
        self.has_storage() || (!self.has(LOOKS_ONLY) && !self.only_attaches() && begins_in_entry)
    }
}

impl Entry {
    #[inline]
    fn acquire(&mut self, hold: bool, step: u32) {
        if hold && self.held_in != step {
            (self.holds, self.held_in) = (self.holds.saturating_add(1), step);
        } else if !hold && self.counted_in != step {
            (self.count, self.counted_in) = (self.count.saturating_add(1), step);
        }
    }
}

impl Table {
    /// Finds or makes the entry of every item, and raises the counts.
    pub fn claim(&mut self, items: &[Item], rules: Rules, plan: &mut Plan) -> Result<()> {
        self.next_step();
        (plan.claimed_in, plan.serials) = (self.step, (self.serial, self.serial));
        plan.found.clear();
        plan.born.clear();
        plan.placed = 0;
        if items.len() > LONG_LIST {
            self.reserve(items.len(), plan);
        }
        // Members and a mapper's elements tend to lie in the entry that was found last.
        let mut recent = None;
        let mut more_to_find = false;
        for item in items {
            let entry =
                if item.has_storage() { self.claim_storage(item, rules, &mut recent, plan)? } else { None };
            more_to_find |= item.pointer != 0 || !(item.has_storage() || item.is_unmapped());
            plan.found.push(Found { entry, holder: None, shift: 0 });
        }
        if plan.born.len() > 1 && plan.born.iter().any(|&id| self.entry(id).is_none()) {
            plan.born.retain(|&id| self.entry(id).is_some());
            for (item, found) in items.iter().zip(&mut plan.found).filter(|(_, found)| found.is_present()) {
                found.entry = self.overlapping(item.range()).map(|(id, _)| id);
            }
        }
        // Pointers come last, since they may point at anything that this construct maps.
        if more_to_find {
            for (index, item) in items.iter().enumerate().filter(|(_, item)| !item.is_unmapped()) {
                if item.only_attaches() {
                    self.claim_attachment(item, index, rules, plan);
                    continue;
                }
                if !item.has_storage() {
                    plan.found[index].entry = self.claim_match(item, rules, plan)?;
                }
                if item.pointer != 0 && !item.has(MapFlags::PRIVATE) {
                    plan.found[index].holder = self.claim_holder(item, rules, &mut recent, plan)?;
                }
            }
        }
        Ok(())
    }

    /// Growing step by step would touch twice the memory, which is most of what a long list costs.
    #[cold]
    fn reserve(&mut self, items: usize, plan: &mut Plan) {
        self.entries.reserve(items);
        plan.found.reserve(items);
        plan.born.reserve(items);
        plan.batch.ops.reserve(2 * items + 8);
    }

    #[inline(always)]
    fn claim_storage(
        &mut self,
        item: &Item,
        rules: Rules,
        recent: &mut Option<EntryId>,
        plan: &mut Plan,
    ) -> Result<Option<EntryId>> {
        let range = item.range();
        super::prefetch(item.begin);
        let nearest = match self.recent(*recent, &range) {
            None => self.last_indexed(&range),
            found => found,
        };
        let id = match nearest {
            Some((id, entry)) if entry.contains(&range) && entry.lifetime != Lifetime::Leaving => {
                *recent.insert(id)
            }
            Some(_) => match self.claim_contested(item, rules, plan)? {
                Some(id) => id,
                None => return Ok(None),
            },
            None if !needs_entry(item, rules)? => return Ok(None),
            None => self.create(item, range, plan),
        };
        self.acquire(id, item, plan);
        Ok(Some(id))
    }

    #[inline]
    fn recent(&self, recent: Option<EntryId>, range: &Range<usize>) -> Option<(EntryId, &Entry)> {
        recent.and_then(|id| Some((id, self.entry(id).filter(|entry| entry.contains(range))?)))
    }

    #[inline(always)]
    fn acquire(&mut self, id: EntryId, item: &Item, plan: &mut Plan) {
        let entry = &mut self.entries[id.index as usize];
        plan.follow(entry);
        if item.counts(entry) {
            entry.acquire(item.has(MapFlags::HOLD), self.step);
        }
    }

    #[inline(always)]
    fn create(&mut self, item: &Item, range: Range<usize>, plan: &mut Plan) -> EntryId {
        let (id, entry) = self.insert(range, Lifetime::Counted, item.name);
        plan.serials.1 = id.serial.get();
        entry.base = item.base;
        entry.is_whole = item.base == entry.begin;
        entry.pending = Some(plan.promise());
        plan.born.push(id);
        id
    }

    /// Deals with an item that overlaps entries of which none simply holds it.
    #[cold]
    fn claim_contested(&mut self, item: &Item, rules: Rules, plan: &mut Plan) -> Result<Option<EntryId>> {
        let mut range = item.range();
        let mut unseen = range.clone();
        let mut own = Vec::new();
        while let Some((id, entry)) = self.overlapping(unseen.clone()) {
            if plan.made(entry) {
                own.push(id);
            } else if item.has(MapFlags::IMPLICIT) {
                // An implicit map is content with the part that is present.
                return Ok(Some(id));
            } else {
                return Err(Box::new(Error::Extends { item: item.into(), mapped: entry.data() }));
            }
            unseen.end = entry.begin;
        }
        if let Some(&id) = own.first().filter(|_| item.has(MapFlags::IMPLICIT)) {
            return Ok(Some(id));
        }
        if !needs_entry(item, rules)? && own.is_empty() {
            return Ok(None);
        }
        // Items of one construct that overlap, as aliases can, share one entry.
        let (mut count, mut holds) = (false, false);
        for id in own {
            let entry = self.entries.remove(id.index as usize);
            self.unindex(id, entry.begin);
            range = range.start.min(entry.begin)..range.end.max(entry.end);
            (count, holds) = (count || entry.count > 0, holds || entry.holds > 0);
        }
        // The host's bytes are not final until a leaving entry's have come back.
        while let Some((id, &Entry { begin, .. })) = self.last_indexed(&range) {
            plan.follow(&mut self.entries[id.index as usize]);
            self.unindex(id, begin);
        }
        let id = self.create(item, range, plan);
        for hold in [(count, false), (holds, true)].into_iter().filter_map(|(had, hold)| had.then_some(hold))
        {
            self.entries[id.index as usize].acquire(hold, self.step);
        }
        Ok(Some(id))
    }

    /// Finds the entry for an item that only points into one.
    fn claim_match(&mut self, item: &Item, rules: Rules, plan: &mut Plan) -> Result<Option<EntryId>> {
        let spanned = item.has(MapFlags::MAPPER_ROOT).then(|| self.overlapping(item.range())).flatten();
        let found = spanned.map(|(id, _)| id).or_else(|| self.matching(item.begin));
        match found {
            Some(id) => self.acquire(id, item, plan),
            None if item.has(MapFlags::PRESENT)
                && !item.has(MapFlags::MAPPER_ROOT)
                && !rules.unified_memory =>
            {
                return Err(Box::new(Error::NotPresent(item.into())));
            }
            None => {}
        }
        Ok(found)
    }

    /// Finds the entry that holds the pointer to an item. Only one made for the purpose is counted.
    #[inline]
    fn claim_holder(
        &mut self,
        item: &Item,
        rules: Rules,
        recent: &mut Option<EntryId>,
        plan: &mut Plan,
    ) -> Result<Option<EntryId>> {
        let range = item.pointer..item.pointer + POINTER;
        let id = match self.recent(*recent, &range).or_else(|| self.containing(range)) {
            Some((id, _)) => *recent.insert(id),
            // These hand over the pointee's own address.
            None if item.has(MapFlags::ARGUMENT | MapFlags::RETURNED | MapFlags::CAPTURE) => return Ok(None),
            None => {
                let (begin, flags) = (item.pointer, item.flags & MapFlags::HOLD);
                let pointer = Item { begin, size: POINTER, base: begin, pointer: 0, flags, name: item.name };
                let Some(id) = self.claim_storage(&pointer, rules, recent, plan)? else { return Ok(None) };
                self.entries[id.index as usize].lifetime = Lifetime::Pointer;
                id
            }
        };
        let holder = &mut self.entries[id.index as usize];
        if holder.lifetime == Lifetime::Pointer {
            holder.acquire(item.has(MapFlags::HOLD), self.step);
        }
        plan.follow(holder);
        holder.pending = Some(plan.promise());
        Ok(Some(id))
    }

    /// A pointer is attached if both it and its pointee are present, and either is new.
    fn claim_attachment(&mut self, item: &Item, index: usize, rules: Rules, plan: &mut Plan) -> Option<()> {
        let always = item.has(MapFlags::ALWAYS) || rules.always_attach;
        if plan.born.is_empty() && !always {
            return None;
        }
        let (holder, _) = self.containing(item.pointer..item.pointer + item.size)?;
        let pointee = self.matching(item.begin)?;
        let is_new = |id: EntryId| plan.made(&self.entries[id.index as usize]);
        if always || is_new(holder) || is_new(pointee) {
            plan.follow(&mut self.entries[pointee.index as usize]);
            plan.follow(&mut self.entries[holder.index as usize]);
            self.entries[holder.index as usize].pending = Some(plan.promise());
            plan.found[index] = Found { entry: Some(pointee), holder: Some(holder), shift: 0 };
        }
        Some(())
    }

    /// Translates every item, and adds its copy and its pointer's new value to the batch.
    pub fn plan_entry(&mut self, items: &[Item], plan: &mut Plan) {
        let mut any_holder = false;
        for (index, item) in items.iter().enumerate() {
            any_holder |= plan.found[index].holder.is_some();
            let Some(entry) = plan.found[index].entry.and_then(|id| self.entry(id)) else {
                if !item.is_unmapped() && !item.only_attaches() {
                    plan.recorder.record(|| Event::Absent(*item));
                }
                continue;
            };
            plan.found[index].shift = entry.shift;
            let is_new = plan.made(entry);
            if !item.only_attaches() {
                plan.recorder.record(|| Event::Acquired {
                    item: *item,
                    mapping: entry.mapping(),
                    counted: item.counts(entry),
                    is_new,
                });
            }
            if item.has(MapFlags::TO) && item.has_storage() && (is_new || item.has(MapFlags::ALWAYS)) {
                self.transfer(entry, item.range(), Route::HostToDevice, item.name, plan);
            }
        }
        if any_holder {
            for (index, item) in items.iter().enumerate() {
                self.attach(item, plan.found[index], plan);
            }
        }
    }

    #[inline]
    fn attach(&mut self, item: &Item, found: Found, plan: &mut Plan) {
        let is_new = |entry: &Entry| plan.made(entry);
        let pointee_is_new = found.entry.and_then(|id| self.entry(id)).is_some_and(is_new);
        let Some(holder) = found.holder.and_then(|id| self.entry_mut(id)) else { return };
        let (to, value) = (holder.device(item.pointer), found.translate(item.base));
        let unset = is_new(holder) || holder.lifetime == Lifetime::Image;
        holder.has_attachments |= found.is_present();
        let (moved, is_stale) = match found.is_present() {
            true => (self.attachments.insert(item.pointer, value) != Some(value), pointee_is_new),
            // A pointer that matches nothing has the host's value.
            false => (self.attachments.remove(item.pointer).is_some(), unset),
        };
        if moved {
            self.lender.note_attachment();
        }
        if moved || is_stale {
            plan.batch.ops.push(Op::Write { to, value });
        }
        // The rest of a Fortran descriptor goes with its address.
        if item.only_attaches() && item.size > POINTER {
            let rest = (item.pointer + POINTER) as u64;
            plan.batch.copy(Route::HostToDevice, to + POINTER as u64, rest, item.size - POINTER);
        }
    }
}

/// Whether an item that is absent gets device memory.
#[inline]
fn needs_entry(item: &Item, rules: Rules) -> Result<bool> {
    if rules.unified_memory {
        // A member cannot be anywhere but in its parent.
        let is_member = item.has(MapFlags::MEMBER) && item.pointer == 0;
        if !item.has(MapFlags::CLOSE) || is_member {
            return Ok(false);
        }
    }
    if item.has(MapFlags::PRESENT) {
        return Err(Box::new(Error::NotPresent(item.into())));
    }
    if item.begin == 0 && item.has(MapFlags::TO | MapFlags::FROM) {
        return Err(Box::new(Error::NullData(item.into())));
    }
    Ok(true)
}
