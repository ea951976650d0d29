//! Findings on a device.

use std::ops::Range;
use std::sync::Arc;

use outboard_runtime::{Item, MapFlags};
use outboard_shadow::{ARENA, PAGE};

use super::without_section;
use crate::finding::{Finding, Kind};
use crate::program::bounds::Storage;
use crate::program::host_memory::Reader;
use crate::program::ledger::{Current, Data, Ledger, Origin};
use crate::program::observer;
use crate::talk::{Action, Cause, Fault};

const WORD: usize = size_of::<usize>();
/// How far a kernel is taken to index from a pointer whose object is not known.
const REACH: usize = 1 << 30;
/// This much of each mapping is searched for the pointer that a kernel has followed.
const SEARCHED: usize = 1 << 20;

type Words = (String, String);

impl Ledger {
    pub fn report_fault(&mut self, device: usize, fault: &Fault, count: usize) {
        let records = self.records(device);
        let launch = fault.kernel.and_then(|kernel| records.launches.get(&kernel).cloned());
        let current: Arc<Current> = launch.or_else(observer::current).unwrap_or_default();
        let byte = fault.address..fault.address + 1;
        // Past the end of one variable of an image is the next.
        let variable = fault.block.as_ref().filter(|block| !ARENA.contains(&block.start));
        let data =
            records.find(variable.unwrap_or(&byte)).or_else(|| records.find(fault.block.as_ref()?)).cloned();
        let verb = match fault.action {
            Action::Read => "reads",
            Action::Write => "writes",
            Action::Call => "calls",
        };
        let does = format!("{} {verb}", current.site.routine.unwrap_or("a kernel"));
        let (kind, variable, words) = match &data {
            Some(data) => {
                let (kind, words) = self.in_data(fault, data, &does);
                (kind, data.name.as_deref().map(Into::into), words)
            }
            None => self.in_nothing(device, fault, &current, &does),
        };
        let finding = self.finding(kind, device, None, &current.site, words);
        self.report(Finding { variable, access: fault.place.clone(), ..finding }, count);
    }

    fn in_data(&mut self, fault: &Fault, data: &Data, does: &str) -> (Kind, Words) {
        let (called, item, Range { start, end }) = (self.called(data), data.item(), data.device.clone());
        let offset = fault.address.wrapping_sub(start);
        match (fault.cause, &data.released) {
            (Cause::Unwritten, _) => {
                let fix = match data.origin {
                    Origin::Mapped => format!(
                        "Map it with 'map(to: {item})' or 'map(tofrom: {item})' where it is first mapped, or send it with 'target update to({item})'."
                    ),
                    _ => "Fill it first, with omp_target_memcpy, omp_target_memset or a kernel.".into(),
                };
                (
                    Kind::UnwrittenRead,
                    (
                        format!(
                            "{does} uninitialized device memory: nothing has written byte {offset} of {called}"
                        ),
                        fix,
                    ),
                )
            }
            (Cause::Stale, _) => {
                let message = format!(
                    "{does} a stale copy of {called}: the host has changed byte {offset} since it was last copied to the device"
                );
                let fix = format!(
                    "Put 'target update to({item})' before the kernel, or use 'map(always, to: {item})'. A plain 'map(to:)' copies nothing that is already present."
                );
                (Kind::StaleOnDevice, (message, fix))
            }
            (Cause::Outside, Some(released)) => {
                let (how, fix) = match data.origin {
                    Origin::Allocated => ("freed", "Call omp_target_free only after the last use.".into()),
                    _ => (
                        "unmapped",
                        format!(
                            "Keep it mapped for as long as its device address is used, as with 'target enter data map(to: {item})'."
                        ),
                    ),
                };
                (
                    Kind::UseAfterRelease,
                    (
                        format!(
                            "{does} device memory after its release: {called}, {how} at {}",
                            self.at(released)
                        ),
                        fix,
                    ),
                )
            }
            (Cause::Outside, None) => {
                let side = match fault.address.checked_sub(end) {
                    Some(0) => "just past the end".into(),
                    Some(bytes) => format!("{bytes} bytes past the end"),
                    None => format!("{} bytes before the start", start - fault.address),
                };
                let fix = match data.origin {
                    Origin::Mapped => format!(
                        "Widen the section in 'map({}[first:length])' to all that is used, or correct the index.",
                        without_section(item)
                    ),
                    _ => "Allocate more, or correct the index or the length.".into(),
                };
                (Kind::OutOfBounds, (format!("{does} out of bounds, {side} of {called}"), fix))
            }
        }
    }

    fn in_nothing(
        &mut self,
        device: usize,
        fault: &Fault,
        current: &Current,
        does: &str,
    ) -> (Kind, Option<String>, Words) {
        let address = fault.address;
        let words = |message, fix: &str| (message, fix.to_owned());
        let elsewhere = self
            .devices
            .iter()
            .find_map(|(&other, records)| Some((other, records.find(&(address..address + 1))?.clone())));
        if let Some((other, data)) = elsewhere {
            let message =
                format!("{does} memory of device {other} on device {device}: {}", self.called(&data));
            return (
                Kind::InvalidAddress,
                data.name.as_deref().map(Into::into),
                words(message, "Use a device pointer only on its own device."),
            );
        }
        if fault.cause != Cause::Outside {
            let message = format!("{does} uninitialized device memory: nothing has written {address:#x}");
            return (Kind::UnwrittenRead, None, words(message, "Write it before it is read."));
        }
        if fault.block.is_some() || ARENA.contains(&address) {
            let message =
                format!("{does} out of bounds, at {address:#x}, outside any mapped or private data");
            return (Kind::OutOfBounds, None, words(message, "Correct the index."));
        }
        if address < 16 * PAGE {
            let fix = "Map what the pointer leads to, as in 'map(p[:n])' or 'map(s.p[:n])', and set the pointer before it is copied.";
            return (
                Kind::InvalidAddress,
                None,
                words(format!("{does} through a null or invalid pointer"), fix),
            );
        }
        if matches!(fault.action, Action::Call) {
            let fix = "Take the address inside the kernel, or declare the function 'declare target indirect'. Construct an object with virtual functions on the device.";
            return (
                Kind::UnmappedPointer,
                None,
                words(format!("{does} a function through the host pointer {address:#x}"), fix),
            );
        }
        self.host_pointer(device, address, current, does)
    }

    fn host_pointer(
        &mut self,
        device: usize,
        address: usize,
        current: &Current,
        does: &str,
    ) -> (Kind, Option<String>, Words) {
        let object = self.variables.object_at(address);
        let leads_there = match object.as_ref().filter(|object| !matches!(object.storage, Storage::Frame)) {
            Some(object) => object.range.start..object.range.end + 1,
            None => address.saturating_sub(REACH)..address + 1,
        };
        let target = match object.as_ref().map(|object| (&object.storage, &object.range)) {
            Some((Storage::Heap, range)) => {
                format!("byte {} of a heap block of {} bytes", address - range.start, range.len())
            }
            Some((Storage::Variable(name), range)) => format!("byte {} of '{name}'", address - range.start),
            _ => format!("{address:#x}"),
        };
        let kind = if object.is_some() || Reader::default().word(address / WORD * WORD).is_some() {
            Kind::UnmappedPointer
        } else {
            Kind::InvalidAddress
        };
        if current.site.routine.is_some() {
            let fix = "Check the order of the pointers and of the device numbers. omp_get_mapped_ptr gives the device address of mapped data.";
            return (
                kind,
                None,
                (format!("{does} the host address {target} as if it were the device's"), fix.into()),
            );
        }
        let records = &self.devices[&device];
        let is_untranslated = |item: &&Item| {
            item.has(MapFlags::LITERAL)
                || (item.size == 0 && records.at_host(&(item.base..item.base + 1)).next().is_none())
        };
        let arguments = current
            .items
            .iter()
            .filter(|item| !item.has(MapFlags::ATTACH) && leads_there.contains(&item.base))
            .filter(is_untranslated);
        if let Some(item) = arguments.min_by_key(|item| address.abs_diff(item.base)) {
            let name = item.name.name().map(|name| without_section(&name).to_owned());
            let (called, pointer) = name
                .as_ref()
                .map_or(("a host pointer".into(), "p"), |name| (format!("the host pointer '{name}'"), name));
            let message = format!("{does} {target}, through {called}, whose data was never mapped");
            return (
                kind,
                name.clone(),
                (message, format!("Add 'map(tofrom: {pointer}[:length])', with 'to' if it is only read.")),
            );
        }
        let mut holders: Vec<(usize, usize, &Data)> = Vec::new();
        let mut reader = Reader::default();
        for data in records.mappings.values() {
            let words = (data.host.start.next_multiple_of(WORD)..data.host.end.saturating_sub(WORD - 1))
                .step_by(WORD)
                .take(SEARCHED / WORD);
            holders.extend(words.filter_map(|at| {
                Some((
                    reader.word(at).filter(|value| leads_there.contains(value))?,
                    at - data.host.start,
                    data,
                ))
            }));
        }
        let is_mapped = records.at_host(&(address..address + 1)).next().is_some();
        let lack = if is_mapped {
            "that was not attached to its mapped data"
        } else {
            "whose data was never mapped"
        };
        let Some((_, offset, data)) = holders
            .into_iter()
            .min_by_key(|&(value, _, data)| (address.abs_diff(value), data.made != current.site))
        else {
            let message = match kind {
                Kind::UnmappedPointer => format!("{does} {target}, through a host pointer {lack}"),
                _ => format!("{does} {target}, which is valid neither on the device nor on the host"),
            };
            return (kind, None, (message, "Map what the pointer leads to, as in 'map(p[:length])'.".into()));
        };
        let data = data.clone();
        let message = format!(
            "{does} {target}, through a host pointer {lack}: the one at byte {offset} of {}",
            self.called(&data)
        );
        let holder = without_section(data.item());
        let fix = match data.host.len() {
            WORD if !holder.contains(['.', '%']) => format!(
                "Map what it leads to, with 'map({holder}[:length])' or 'map({holder}.member[:length])'."
            ),
            _ => format!(
                "A map copies pointers, not what they lead to. Add a clause such as 'map({holder}.member[:length])' or 'map({holder}[i][:length])', or declare a mapper."
            ),
        };
        (kind, data.name.as_deref().map(Into::into), (message, fix))
    }
}
