//! Copies between the host and an entry, and `target update`.

use std::ops::Range;

use outboard_device::{Op, Route};

use super::enter::Rules;
use super::plan::Plan;
use super::table::{Entry, POINTER, Table};
use crate::error::{Error, Result};
use crate::event::{Event, Transfer};
use crate::item::{Clauses, Item, MapFlags, Section};
use crate::source::SourceText;

/// The destination and the source, in that order.
#[inline]
fn ends(entry: &Entry, host: usize, route: Route) -> (u64, u64) {
    match route {
        Route::DeviceToHost => (host as u64, entry.device(host)),
        _ => (entry.device(host), host as u64),
    }
}

#[inline(always)]
fn copy(entry: &Entry, range: Range<usize>, route: Route, plan: &mut Plan) {
    let (to, from) = ends(entry, range.start, route);
    plan.batch.copy(route, to, from, range.len());
}

#[inline]
fn routes(item: &Item) -> impl Iterator<Item = Route> {
    let wanted = [(MapFlags::FROM, Route::DeviceToHost), (MapFlags::TO, Route::HostToDevice)];
    wanted.into_iter().filter_map(|(flag, route)| item.has(flag).then_some(route))
}

impl Table {
    /// Copies the part of a range that the entry holds. Attached pointers keep their value on each
    /// side, even for a moment: other threads may be reading them.
    #[inline(always)]
    pub(super) fn transfer(
        &self,
        entry: &Entry,
        range: Range<usize>,
        route: Route,
        name: SourceText,
        plan: &mut Plan,
    ) {
        let Range { start: mut next, end } = range.start.max(entry.begin)..range.end.min(entry.end);
        plan.recorder.record_step(&plan.batch, || {
            Event::Copied(Transfer::new(route, ends(entry, next, route), end - next, name))
        });
        if entry.has_attachments {
            next = self.transfer_around_pointers(entry, next..end, route, plan);
        }
        copy(entry, next..end, route, plan);
    }

    /// Gives the address after the last pointer, up to which it has copied.
    #[inline(never)]
    fn transfer_around_pointers(
        &self,
        entry: &Entry,
        range: Range<usize>,
        route: Route,
        plan: &mut Plan,
    ) -> usize {
        let Range { start: mut next, end } = range;
        for (pointer, value) in
            self.attachments.above(next.saturating_sub(POINTER)).take_while(|&(pointer, _)| pointer < end)
        {
            copy(entry, next..pointer, route, plan);
            // Without this gap, a device can send the whole range as one.
            if route == Route::HostToDevice && next <= pointer && pointer + POINTER <= end {
                plan.batch.ops.push(Op::Write { to: entry.device(pointer), value });
            }
            next = pointer + POINTER;
        }
        next
    }

    /// Plans a `target update`. If the plan must then wait, it is to be made again afterwards.
    pub fn plan_update(&mut self, clauses: &Clauses, rules: Rules, plan: &mut Plan) -> Result<()> {
        for item in
            clauses.items.iter().filter(|item| item.has_storage() && item.has(MapFlags::TO | MapFlags::FROM))
        {
            self.update(item, rules, plan)?;
        }
        clauses.sections.iter().try_for_each(|section| self.update_section(section, rules, plan))
    }

    /// Moves whatever parts of the item are present.
    #[inline(always)]
    fn update(&mut self, item: &Item, rules: Rules, plan: &mut Plan) -> Result<()> {
        let (mut unseen, mut moved) = (item.range(), 0);
        while let Some((id, _)) = self.overlapping(unseen.clone()) {
            plan.follow(&mut self.entries[id.index as usize]);
            let entry = &self.entries[id.index as usize];
            routes(item).for_each(|route| self.transfer(entry, item.range(), route, item.name, plan));
            moved += entry.end.min(unseen.end) - entry.begin.max(unseen.start);
            unseen.end = entry.begin;
        }
        if moved < item.size && item.has(MapFlags::PRESENT) && !rules.unified_memory {
            return Err(Box::new(Error::NotPresent(item.into())));
        }
        if moved == 0 {
            plan.recorder.record(|| Event::Absent(*item));
        }
        Ok(())
    }

    fn update_section(&mut self, section: &Section, rules: Rules, plan: &mut Plan) -> Result<()> {
        let Section { extent, shape } = section;
        match self.overlapping(extent.range()) {
            None => self.update(extent, rules, plan),
            Some((id, entry)) if entry.contains(&extent.range()) && !entry.has_attachments => {
                let entry = &mut self.entries[id.index as usize];
                plan.follow(entry);
                for route in routes(extent) {
                    let (to, from) = ends(entry, extent.begin, route);
                    plan.recorder.record_step(&plan.batch, || {
                        Event::Copied(Transfer::shaped(route, (to, from), shape, extent.name))
                    });
                    plan.batch.strided_copy(route, to, from, shape.clone());
                }
                Ok(())
            }
            Some(_) => {
                let mut outcome = Ok(());
                shape.for_each(0, |offset, _| {
                    if outcome.is_ok() {
                        outcome = self.update(
                            &Item { begin: extent.begin + offset, size: shape.run(), ..*extent },
                            rules,
                            plan,
                        );
                    }
                });
                outcome
            }
        }
    }
}
