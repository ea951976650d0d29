//! Follows the runtime's events.

use std::cell::RefCell;
use std::sync::Arc;

use outboard_device::{MemoryKind, Route};
use outboard_runtime::event::{Activity, Event, Image, Kind, Observer, Timing, Transfer};
use outboard_runtime::{Clauses, Context, Item, MapFlags};

use super::ledger::{Current, Data, Ledger, Origin, Site};
use super::names::name_of;
use super::{Checker, explain};
use crate::talk::Question;

thread_local! {
    /// It has no destructor, since constructs run while a thread or the process ends.
    static CURRENT: RefCell<std::mem::ManuallyDrop<Option<Arc<Current>>>> = const { RefCell::new(std::mem::ManuallyDrop::new(None)) };
}

/// What the calling thread is doing.
pub fn current() -> Option<Arc<Current>> {
    CURRENT.with_borrow(|current| Option::clone(current))
}

impl Ledger {
    /// Ends the program before the copy of an item damages the host's memory.
    fn require_inside(&mut self, activity: &Activity, site: &Site, item: &Item) {
        if let Some(object) = self.variables.overrun(activity.kind, item) {
            let finding = explain::host_overrun(self, activity.device, site, item, &object);
            self.end_with(finding);
        }
    }
}

impl Observer for Checker {
    fn begin(&self, activity: &Activity, clauses: &Clauses) {
        // Only a routine that names no device writes the host's memory without a batch.
        (if activity.device.is_some() { self.watch.leave } else { self.watch.follow })();
        let Some(mut ledger) = self.ledger() else { return };
        let routine = if let Kind::Routine(name) = activity.kind { Some(name) } else { None };
        let (location, line) = (activity.source.location(), activity.source.line());
        let site = Arc::new(Site { location, line, caller: activity.caller, routine });
        for item in clauses.items.iter().chain(clauses.sections.iter().map(|section| &section.extent)) {
            ledger.require_inside(activity, &site, item);
        }
        ledger.publish();
        CURRENT.with_borrow_mut(|current| {
            **current = Some(Arc::new(Current { site, items: clauses.items.clone() }))
        });
    }

    fn end(&self, _: &Activity) {
        CURRENT.with_borrow_mut(|current| **current = None);
        // This also catches a thread that is older than the checker, or has jumped out of a signal handler.
        (self.watch.follow)();
    }

    fn before(&self, activity: &Activity, _: &Context, event: &Event) {
        let (Kind::Routine(_), Event::Copied(copy @ Transfer { shape: None, peer: None, .. })) =
            (activity.kind, event)
        else {
            return;
        };
        let begin = if copy.route == Route::HostToDevice { copy.from } else { copy.to } as usize;
        let item = Item {
            begin,
            size: copy.bytes.min(usize::MAX - begin),
            base: begin,
            flags: MapFlags::TO,
            ..Item::default()
        };
        if let Some((mut ledger, current)) = self.ledger().zip(current()) {
            ledger.require_inside(activity, &current.site, &item);
        }
    }

    fn after(&self, _: &Activity, context: &Context, event: &Event, _: Timing) {
        if matches!(
            event,
            Event::Acquired { .. } | Event::Released { .. } | Event::Copied(_) | Event::Launched(_)
        ) {
            return;
        }
        let device = context.number();
        let Some(mut ledger) = self.ledger().filter(|ledger| ledger.devices.contains_key(&device)) else {
            return;
        };
        let site = current().map(|current| Arc::clone(&current.site)).unwrap_or_default();
        match *event {
            Event::Created(ref mapping) => {
                let name = name_of(mapping, &current().unwrap_or_default().items);
                let name = name.or_else(|| ledger.variables.name_of(mapping.host.clone()));
                let data = Data::new(name.map(Into::into), Origin::Mapped, mapping, site);
                ledger.records(device).link.tell(&Question::TrackNew(data.device.clone()));
                ledger.map(device, data);
            }
            Event::Associated(ref mapping) => {
                ledger.map(device, Data::new(None, Origin::Associated, mapping, site))
            }
            Event::Removed(ref mapping) | Event::Disassociated(ref mapping) => {
                ledger.unmap(device, mapping.host.start, &site)
            }
            Event::Allocated { kind, address, bytes } => {
                let (range, records) = (address as usize..address as usize + bytes, ledger.records(device));
                if kind == MemoryKind::Device {
                    records.link.tell(&Question::TrackNew(range.clone()));
                }
                records.others.insert(range.start, Data::allocated(range, site));
            }
            Event::Freeing { address, bytes: None } => {
                let finding = explain::bad_free(&mut ledger, device, &site, address as usize);
                ledger.end_with(finding);
            }
            Event::Freeing { address, .. } => {
                ledger
                    .records(device)
                    .others
                    .entry(address as usize)
                    .and_modify(|data| data.released = Some(site));
            }
            _ => {}
        }
    }

    fn loaded(&self, context: &Context, image: &Image) {
        self.ledger().into_iter().for_each(|mut ledger| ledger.add_globals(context.number(), image));
    }

    fn failed(&self, message: &str) {
        let Some(mut ledger) = self.ledger() else { return };
        let finding = explain::refused(&mut ledger, current().as_deref(), message);
        ledger.report(finding, 1);
        ledger.has_failed = true;
    }

    fn finish(&self) {
        let Some(mut ledger) = self.ledger().filter(|ledger| !ledger.has_failed) else { return };
        let all = ledger.devices.iter().flat_map(|(&device, records)| {
            records.mappings.values().chain(records.others.values()).map(move |data| (device, data))
        });
        let left = all.filter(|(_, data)| {
            data.released.is_none() && matches!(data.origin, Origin::Mapped | Origin::Allocated)
        });
        for (device, data) in left.map(|(device, data)| (device, data.clone())).collect::<Vec<_>>() {
            let note = explain::left_at_exit(&mut ledger, device, &data);
            ledger.report(note, 1);
        }
    }
}
