//! Notes the bad accesses of kernels, until the program collects them.

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use outboard_shadow::watch::{Access, Purpose, Tally};
use outboard_shadow::{ARENA, GUARD, JUDGED, PAGE, is_partly_valid, overlap, suspect_runs};

use super::{State, globals, state};
use crate::talk::{Action, Cause, Fault, encode};

/// The faults in memory that is still in use, by their block or variable, cause and kernel.
#[derive(Default)]
pub struct Faults {
    open: BTreeMap<(usize, Cause, Option<u64>), (Fault, &'static Tally)>,
    /// With the counts that have not been collected.
    closed: Vec<(Fault, usize)>,
}

fn uncollected((fault, tally): &(Fault, &Tally)) -> Option<(Fault, usize)> {
    Some(tally.count.swap(0, Relaxed)).filter(|&count| count > 0).map(|count| (fault.clone(), count))
}

impl Faults {
    pub fn news(&mut self) -> Vec<(Fault, usize)> {
        self.closed.drain(..).chain(self.open.values().filter_map(uncollected)).collect()
    }

    pub fn close(&mut self, range: Range<usize>) {
        let first = |address| (address, Cause::Unwritten, None);
        for (_, open) in self.open.extract_if(first(range.start)..first(range.end), |_, _| true) {
            open.1.end.store(0, Relaxed);
            self.closed.extend(uncollected(&open));
        }
    }
}

impl State {
    fn fault(&mut self, cause: Cause, action: Action, address: usize) -> Fault {
        let (code, place) = self.locator.culprit().unzip();
        // The threads of a team do not know their kernel, but its code is near its entry point.
        let kernel =
            self.running.iter().copied().min_by_key(|entry| entry.abs_diff(code.unwrap_or(0) as u64));
        let block = self.arena.blame(address).map(|block| block.range.clone());
        Fault { cause, action, address, block, kernel, place }
    }
}

fn action(access: &Access) -> Action {
    match access.purpose {
        Purpose::Write => Action::Write,
        Purpose::Execute => Action::Call,
        _ => Action::Read,
    }
}

/// The first byte that makes the access a bug.
fn judge(access: &Access) -> Option<(Cause, usize)> {
    let is_tolerant =
        |purposes: &[Purpose]| purposes.contains(&access.purpose) && is_partly_valid(access.range());
    if is_tolerant(&[Purpose::Pick]) {
        return None;
    }
    let outside = GUARD.find(overlap(&access.range(), &ARENA), true).map(|byte| (Cause::Outside, byte));
    let stale = || {
        suspect_runs(access.range()).find_map(|run| JUDGED.find(run, true)).map(|byte| (Cause::Stale, byte))
    };
    let unwritten = || suspect_runs(access.range()).next().filter(|_| !is_tolerant(&[Purpose::Copy]));
    outside.or_else(stale).or_else(|| Some((Cause::Unwritten, unwritten()?.start)))
}

pub extern "C" fn suspect(access: &Access) -> Option<&'static Tally> {
    let (cause, address) = judge(access)?;
    let mut state = state();
    let fault = state.fault(cause, action(access), address);
    let (home, alike) = match fault.block.clone() {
        None => globals::holding(address).map_or((address, 0..0), |global| (global.start, global)),
        Some(block) if cause != Cause::Outside => (block.start, block),
        Some(block) if address < block.start => (block.start, block.start - 2 * PAGE..block.start),
        Some(block) => (block.start, address.min(block.end)..block.end + 2 * PAGE),
    };
    let (_, tally) = state
        .faults
        .open
        .entry((home, cause, fault.kernel))
        .or_insert_with(|| (fault, Box::leak(Box::default())));
    tally.count.fetch_add(1, Relaxed);
    tally.start.store(alike.start, Relaxed);
    tally.end.store(alike.end, Relaxed);
    Some(tally)
}

pub extern "C" fn fatal(access: &Access) {
    end_with(access.address, action(access), None)
}

pub extern "C" fn overrun(access: &Access, variable: usize) {
    if let Some(variable) = globals::holding(variable) {
        end_with(access.address.max(variable.end), action(access), Some(variable))
    }
}

/// Leaves the faults where the program looks once this process has gone. `variable` is the one of an image
/// that the access has left.
pub fn end_with(address: usize, action: Action, variable: Option<Range<usize>>) -> ! {
    let mut state = state();
    let (mut faults, fault) = (state.faults.news(), state.fault(Cause::Outside, action, address));
    faults.push((Fault { block: variable.or(fault.block), ..fault }, 1));
    let _ = state.last_faults.write_all(&encode(&faults));
    crate::process::end(1)
}
