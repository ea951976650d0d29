//! Judges the host's reads of flagged bytes, and its memory faults.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use outboard_shadow::watch::{Access, Purpose, Tally};
use outboard_shadow::{ARENA, FLAGGED, JUDGED, PAGE, is_partly_valid, overlap, suspect_runs};

use super::host_memory::Reader;
use super::ledger::{Ledger, Mark};
use super::{CHECKER, explain};
use crate::finding::Finding;

/// This much around a read is compared with the device's copy at once.
const NEIGHBOURHOOD: usize = PAGE;

impl Mark {
    /// False once the function that had the data on its stack has returned.
    pub fn is_alive(&self) -> bool {
        self.frame.is_none_or(|(place, value)| Reader::default().word(place) == Some(value))
    }
}

pub extern "C" fn suspect(access: &Access) -> Option<&'static Tally> {
    if access.purpose == Purpose::Pick && is_partly_valid(access.range()) {
        return None;
    }
    let mut ledger = CHECKER.get()?.ledger()?;
    let (mut finding, alike) = ledger.judge(access)?;
    finding.access = ledger.locator.culprit().map(|(_, place)| place);
    let tally = ledger.report(finding, 1);
    tally.start.store(alike.start, Relaxed);
    tally.end.store(alike.end, Relaxed);
    Some(tally)
}

impl Ledger {
    /// Gives the finding, and the addresses whose reading is the same bug.
    fn judge(&mut self, access: &Access) -> Option<(Finding, Range<usize>)> {
        let Range { start: mut next, end } = access.range();
        let may_be_padding = access.purpose == Purpose::Copy && is_partly_valid(access.range());
        while let Some(run) = suspect_runs(next..end).next() {
            let byte = run.start;
            let around = byte / NEIGHBOURHOOD * NEIGHBOURHOOD..(byte + 1).next_multiple_of(NEIGHBOURHOOD);
            if JUDGED.get(byte) {
                let (range, mark) = self
                    .marks
                    .get_key_value(&byte)
                    .map(|(range, mark)| (range.clone(), mark.clone()))
                    .unzip();
                let range = range.unwrap_or(byte..byte + 1);
                next = range.end;
                let Some(mark) = mark.filter(|mark| mark.is_dropped || !may_be_padding) else { continue };
                if mark.is_alive() && self.snapshot.holds(overlap(&around, &range)) {
                    return Some((explain::marked_read(self, &mark, byte), range));
                }
                FLAGGED.fill(range, false);
                continue;
            }
            let holders = self
                .devices
                .iter()
                .filter_map(|(&device, records)| Some((device, records.at_host(&(byte..byte + 1)).next()?)));
            let holder = holders
                .max_by_key(|(_, data)| data.writer.is_some())
                .map(|(device, data)| (device, data.clone()));
            let Some((device, data)) = holder else {
                FLAGGED.fill(run, false);
                continue;
            };
            let around = overlap(&around, &data.host);
            if !self.snapshot.holds(around.clone()) {
                FLAGGED.fill(data.host, false);
                continue;
            }
            self.compare(device, &data, around.clone()).ok()?;
            if let Some(byte) =
                suspect_runs(byte..end.min(around.end)).find_map(|run| JUDGED.find(run, false))
            {
                return Some((explain::unfetched_read(self, device, &data, byte), data.host));
            }
            next = JUDGED.find(byte..around.end, true).map_or(around.end, |judged| judged.max(byte + 1));
        }
        None
    }
}

pub extern "C" fn fault(access: &Access) {
    let Some(mut ledger) = CHECKER.get().and_then(|checker| checker.ledger()) else { return };
    let byte = access.range();
    let owner =
        ledger.devices.iter().find_map(|(&device, records)| Some((device, records.find(&byte)?.clone())));
    if owner.is_some() || ARENA.contains(&access.address) {
        let mut finding = explain::device_pointer_on_host(&mut ledger, access, owner);
        finding.access = ledger.locator.culprit().map(|(_, place)| place);
        ledger.end_with(finding);
    }
}
