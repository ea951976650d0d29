//! Exit from a data environment: `find_for_exit` unless entry's findings are at hand, then `release`,
//! `plan_exit` and, when the batch is complete, `retire`.

use outboard_device::Route;

use super::enter::Rules;
use super::plan::{Found, Plan};
use super::table::{EntryId, Lifetime, POINTER, Table};
use crate::error::{Error, Result};
use crate::event::Event;
use crate::item::{Item, MapFlags};
use crate::pool::Pool;

impl Table {
    pub fn find_for_exit(&self, items: &[Item], rules: Rules, plan: &mut Plan) -> Result<()> {
        plan.found.clear();
        for item in items {
            let mut found = Found::default();
            if !item.is_unmapped() && !item.has(MapFlags::ATTACH | MapFlags::MAPPER_ROOT) {
                found.entry = self.find_leaving_item(item, rules)?;
                if let Some(entry) = found.entry.and_then(|id| self.entry(id)) {
                    super::prefetch(entry.device(item.begin) as usize);
                }
                if item.pointer != 0 {
                    found.holder = self.containing(item.pointer..item.pointer + POINTER).map(|(id, _)| id);
                }
            }
            plan.found.push(found);
        }
        Ok(())
    }

    #[inline]
    fn find_leaving_item(&self, item: &Item, rules: Rules) -> Result<Option<EntryId>> {
        let range = item.begin..item.begin + item.size.max(1);
        super::prefetch(item.begin);
        match self.overlapping(range.clone()) {
            Some((id, entry)) if entry.contains(&range) || item.has(MapFlags::IMPLICIT) => Ok(Some(id)),
            // Members that were mapped one by one have an entry each.
            Some(_) if item.has(MapFlags::PARENT) => Ok(None),
            Some((_, entry)) if item.has(MapFlags::FROM | MapFlags::PRESENT) => {
                Err(Box::new(Error::Extends { item: item.into(), mapped: entry.data() }))
            }
            Some((id, _)) => Ok(Some(id)),
            None if item.has(MapFlags::PRESENT) && !rules.unified_memory => {
                Err(Box::new(Error::NotPresent(item.into())))
            }
            None => Ok(None),
        }
    }

    /// Lowers the counts, and unmaps each entry that has none left.
    pub fn release(&mut self, items: &[Item], plan: &mut Plan) {
        self.next_step();
        for (index, item) in items.iter().enumerate() {
            let Found { entry, holder, .. } = plan.found[index];
            if let Some(id) = entry {
                let counts = self.entry(id).is_some_and(|entry| item.counts(entry));
                if counts {
                    self.lower(id, item.flags, plan);
                }
                if let Some(entry) = self.entry(id).filter(|_| !item.only_attaches()) {
                    plan.recorder.record(|| Event::Released {
                        item: *item,
                        mapping: entry.mapping(),
                        counted: counts,
                    });
                }
            }
            if let Some(id) = holder.filter(|_| !item.only_attaches())
                && self.entry(id).is_some_and(|entry| entry.lifetime == Lifetime::Pointer)
            {
                self.lower(id, item.flags, plan);
            }
        }
    }

    #[inline(always)]
    fn lower(&mut self, id: EntryId, flags: MapFlags, plan: &mut Plan) {
        let step = self.step;
        let Some(entry) = self.live_mut(id) else { return };
        plan.follow(entry);
        if flags.contains(MapFlags::HOLD) {
            entry.holds = entry.holds.saturating_sub(u32::from(entry.held_in != step));
            entry.held_in = step;
        } else {
            entry.count = entry.count.saturating_sub(u32::from(entry.counted_in != step));
            entry.counted_in = step;
        }
        let deletes = flags & (MapFlags::DELETE | MapFlags::HOLD) == MapFlags::DELETE;
        let is_counted = matches!(entry.lifetime, Lifetime::Counted | Lifetime::Pointer);
        if !is_counted || (entry.count > 0 && !deletes) {
            return;
        }
        let lent_in = entry.lent_in;
        if self.lender.is_current(lent_in) {
            self.recall_loans();
        }
        let entry = &mut self.entries[id.index as usize];
        if deletes {
            entry.count = 0;
        }
        if entry.count == 0 && entry.holds == 0 {
            (entry.lifetime, entry.pending) = (Lifetime::Leaving, Some(plan.promise()));
            plan.dying.push(id);
        }
    }

    /// Adds the copies back to the batch.
    pub fn plan_exit(&mut self, items: &[Item], plan: &mut Plan) {
        let own = (!plan.dying.is_empty()).then(|| plan.promise());
        for (index, item) in
            items.iter().enumerate().filter(|(_, item)| item.has(MapFlags::FROM) && item.has_storage())
        {
            let Some(entry) = plan.found[index].entry.and_then(|id| self.entry(id)) else { continue };
            let is_last = entry.lifetime == Lifetime::Leaving && entry.pending == own;
            if is_last || item.has(MapFlags::ALWAYS) {
                self.transfer(entry, item.range(), Route::DeviceToHost, item.name, plan);
                let (address, found) = (entry.device(entry.begin), plan.found[index].entry);
                if let Some(id) = found.filter(|_| !is_last)
                    && let Some(lease) = &mut self.entries[id.index as usize].lease
                {
                    plan.pinned.push((self.blocks.share(lease, address), address));
                }
            }
        }
        for &id in &plan.dying {
            self.detach_all(id);
        }
        if plan.recorder.is_on {
            for entry in plan.dying.iter().rev().filter_map(|&id| self.entry(id)) {
                plan.recorder.record(|| Event::Removed(entry.mapping()));
            }
        }
    }

    /// Gives back the memory of the entries that this construct unmapped.
    pub fn retire(&mut self, plan: &mut Plan, pool: &mut Pool) {
        // Backwards, entries that were made in order of address leave from the end of their nodes.
        for id in plan.dying.drain(..).rev() {
            self.remove(id, pool);
        }
        for (lease, address) in plan.pinned.drain(..) {
            self.blocks.release(lease, address, pool);
        }
    }
}
