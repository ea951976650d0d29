//! Follows what each device holds, event by event, and notes the events that were of no use.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashMap;
use outboard_trace::SMALLEST;

use super::ranges::Ranges;
use super::{Case, Evidence, Subject, Waste};
use crate::events::{Category, Data, Detail, Event, Labels, Process, Route};

/// Allocations with the same identity could have been one: the variable, its host address and its size, or
/// for a routine its label and the size.
type Identity<'a> = (&'a str, u64, u64);

/// A mapping's memory, or a routine's.
struct Block<'a> {
    /// Its waste is decided when it is freed.
    allocation: Case,
    host: Option<u64>,
    identity: Identity<'a>,
    is_repeated: bool,
    born: usize,
    /// The last kernel that was given its address, or else its birth.
    last_named: usize,
    is_used: bool,
    /// The program has its device address, perhaps for a native library.
    is_exposed: bool,
}

/// What the last copy of some range left on both sides.
struct Content {
    hash: u64,
    route: Route,
    is_from_host: bool,
    event: usize,
}

#[derive(Default)]
struct Device<'a> {
    blocks: Ranges<Block<'a>>,
    /// Mapped data goes by its host address, since it outlives each of its mappings.
    mapped: Ranges<Content>,
    unmapped: Ranges<Content>,
    /// Copies to the device that nothing can have used so far, each with its bytes.
    waiting: Ranges<(Case, u64)>,
    freed: HashMap<Identity<'a>, u64>,
    last_kernel: Option<usize>,
    busy_until: u64,
    /// Whether code that the runtime does not see has shown signs of working on the device.
    has_foreign_work: bool,
    /// Cases in memory whose address the program has anyway, which stand only without foreign work.
    doubtful: Vec<Case>,
}

pub struct Devices<'a> {
    labels: &'a Labels,
    devices: BTreeMap<Option<u32>, Device<'a>>,
    evidence: Evidence,
}

fn range(start: u64, bytes: u64) -> Range<u64> {
    start..start.saturating_add(bytes)
}

impl<'a> Devices<'a> {
    pub fn judge(process: &Process, labels: &'a Labels) -> Evidence {
        let mut all = Self { labels, devices: BTreeMap::new(), evidence: Evidence::default() };
        process.events.iter().enumerate().for_each(|(index, event)| all.follow(index, event));
        let Self { devices, mut evidence, .. } = all;
        for mut device in devices.into_values() {
            // A program that was cut short might have gone on to use it all.
            if process.is_complete {
                device.waiting.take_all().for_each(|(case, _)| device.note_unused(case, &mut evidence));
                device.blocks.take_all().for_each(|block| device.judge_block(block, &mut evidence));
            }
            evidence.cases.extend(device.doubtful.into_iter().filter(|_| !device.has_foreign_work));
        }
        evidence
    }

    fn follow(&mut self, index: usize, event: &Event) {
        let (label, data) = (&self.labels[event.label as usize], event.data());
        if label.route == Some(Route::Between) {
            self.devices
                .entry(data.peer.or(label.device))
                .or_default()
                .read(range(data.from, data.extent), true);
        }
        let (device, evidence) = (self.devices.entry(label.device).or_default(), &mut self.evidence);
        let bytes = if label.variable.is_empty() && label.name != "allocate" { data.bytes } else { 0 };
        let subject = Subject { label: event.label, owner: None, bytes };
        let case =
            Case { waste: Waste::NeverUsed, event: index, subject, address: data.from, saving: event.cost };
        match (label.category, &*label.name, label.route) {
            (Category::Kernel, ..) => device.run_kernel(index, event),
            (Category::Memory, "map", _) => device.allocate(
                case,
                event,
                Some(data.from),
                (&label.variable, data.from, data.bytes),
                evidence,
            ),
            (Category::Memory, "allocate", _) => {
                device.allocate(case, event, None, ("", event.label.into(), data.bytes), evidence)
            }
            (Category::Memory, "expose", _) => device.expose(data.to),
            (Category::Memory, ..) => device.free(range(data.to, data.bytes), event.cost, evidence),
            (_, _, Some(route)) if !data.is_private => {
                device.transfer(case, event, route, label.variable.is_empty(), evidence)
            }
            (Category::Routine, name, _) => device.has_foreign_work |= name.contains("interop"),
            _ => {}
        }
    }
}

impl<'a> Device<'a> {
    /// A kernel can follow pointers to any block, so it counts as using all of them.
    fn run_kernel(&mut self, index: usize, event: &Event) {
        (self.last_kernel, self.busy_until) = (Some(index), self.busy_until.max(event.end()));
        self.waiting = Ranges::default();
        if let Some(Detail::Kernel { uses, .. }) = event.detail.as_deref() {
            for &address in uses {
                self.blocks.holding(address).into_iter().for_each(|(_, block)| block.last_named = index);
            }
        }
    }

    fn allocate(
        &mut self,
        allocation: Case,
        event: &Event,
        host: Option<u64>,
        identity: Identity<'a>,
        evidence: &mut Evidence,
    ) {
        let (place, born) = (range(event.data().to, event.data().bytes), allocation.event);
        let is_repeated =
            self.freed.get_mut(&identity).filter(|count| **count > 0).map(|count| *count -= 1).is_some();
        *evidence.judged.entry((allocation.subject, allocation.address)).or_default() += 1;
        // A hard pause frees memory without an event.
        self.blocks.take(&place);
        let is_used = event.start < self.busy_until;
        self.blocks.put(
            place,
            Block {
                allocation,
                host,
                identity,
                is_repeated,
                born,
                last_named: born,
                is_used,
                is_exposed: false,
            },
        );
    }

    fn free(&mut self, place: Range<u64>, cost: u64, evidence: &mut Evidence) {
        self.waiting.take(&place).into_iter().for_each(|(_, (case, _))| self.note_unused(case, evidence));
        for (_, mut block) in self.blocks.take(&place) {
            if block.identity.2 >= SMALLEST {
                *self.freed.entry(block.identity).or_default() += 1;
            }
            block.allocation.saving = block.allocation.saving.saturating_add(cost);
            self.judge_block(block, evidence);
        }
    }

    fn judge_block(&mut self, block: Block, evidence: &mut Evidence) {
        let is_used = block.is_used || block.is_exposed || self.last_kernel > Some(block.born);
        if !is_used && block.identity.2 >= SMALLEST {
            let cases = if block.host.is_some() { &mut evidence.cases } else { &mut self.doubtful };
            cases.push(Case { waste: Waste::AllocatedIdle, ..block.allocation });
        } else if block.is_repeated {
            evidence.cases.push(Case { waste: Waste::AllocatedAgain, ..block.allocation });
        }
    }

    fn expose(&mut self, address: u64) {
        self.has_foreign_work = true;
        let place = self.blocks.holding(address).map(|(start, block)| {
            block.is_exposed = true;
            range(start, block.identity.2)
        });
        self.waiting.take(&place.unwrap_or(range(address, 1)));
    }

    fn note_unused(&mut self, case: Case, evidence: &mut Evidence) {
        // Only a copy that a construct made into a mapping of its own has no owner and a host address.
        if case.subject.owner.is_none() && case.address != 0 {
            &mut evidence.cases
        } else {
            &mut self.doubtful
        }
        .push(case);
    }

    /// `is_news` unless the reader gets back just what the host put there.
    fn read(&mut self, place: Range<u64>, is_news: bool) {
        self.waiting.take(&place);
        self.blocks.holding(place.start).into_iter().for_each(|(_, block)| block.is_used |= is_news);
    }

    fn transfer(
        &mut self,
        mut case: Case,
        event: &Event,
        route: Route,
        is_unnamed: bool,
        evidence: &mut Evidence,
    ) {
        let data = event.data();
        let place = range(if route == Route::From { data.from } else { data.to }, data.extent);
        let (mut host, mut last_named, mut born, mut is_exposed) = (None, None, None, false);
        if let Some((start, block)) = self.blocks.holding(place.start) {
            host = block.host.map(|host| host.wrapping_add(place.start - start));
            last_named = Some(block.last_named).filter(|&named| named != block.born);
            (born, is_exposed) = (Some(block.born), block.is_exposed);
            let owner = block.allocation.subject;
            if is_unnamed && owner.bytes == 0 {
                case.subject = Subject { owner: Some(owner.label), bytes: 0, ..case.subject };
            }
        }
        case.address = host.unwrap_or(if case.subject.owner.is_some() { place.start } else { 0 });

        let (contents, known) = match host {
            Some(host) => (&mut self.mapped, range(host, data.extent)),
            None => (&mut self.unmapped, place.clone()),
        };
        let same = contents
            .take(&known)
            .pop()
            .filter(|(was, content)| *was == known && Some(content.hash) == data.hash);
        let same = same.map(|(_, content)| content);
        if let Some(hash) = data.hash {
            *evidence.judged.entry((case.subject, case.address)).or_default() += 1;
            let is_from_host =
                route == Route::To || same.as_ref().is_some_and(|content| content.is_from_host);
            contents.put(known, Content { hash, route, is_from_host, event: case.event });
        }
        let waste = same.and_then(|before| match (before.route, route) {
            (Route::To, Route::To) => Some(Waste::SentAgain),
            (Route::To, _) => Some(Waste::FetchedUnchanged),
            (_, Route::From) => Some(Waste::FetchedAgain),
            // A kernel has worked on the data since it was fetched, so this copy restores it.
            _ if born < Some(before.event) && last_named > Some(before.event) => None,
            _ => Some(if before.is_from_host { Waste::SentAgain } else { Waste::SentBack }),
        });

        if route == Route::From {
            self.read(place.clone(), waste.is_none());
            self.has_foreign_work |=
                waste.is_none() && born > self.last_kernel && event.start >= self.busy_until;
        } else if waste.is_none() {
            self.overwrite(&place, &data, evidence);
        }
        match waste {
            Some(waste) => evidence.cases.push(Case { waste, ..case }),
            None if route == Route::To
                && data.hash.is_some()
                && !is_exposed
                && event.start >= self.busy_until =>
            {
                self.waiting.put(place, (case, data.bytes));
            }
            None => {}
        }
    }

    /// Copies that this one replaces only in part are given the benefit of the doubt.
    fn overwrite(&mut self, place: &Range<u64>, data: &Data, evidence: &mut Evidence) {
        for (earlier, (case, bytes)) in self.waiting.take(place) {
            let is_covered = match data.extent == data.bytes {
                true => place.start <= earlier.start && earlier.end <= place.end,
                false => earlier == *place && bytes == data.bytes,
            };
            if is_covered {
                self.note_unused(Case { waste: Waste::Overwritten, ..case }, evidence);
            }
        }
    }
}
