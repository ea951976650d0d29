//! Has a worker carry out a batch, with as few round trips as its faults allow.

use outboard_device::{Batch, Device, Op, Result, Route};
use outboard_shadow::COMMON;
use serde_bytes::ByteBuf;

use super::ledger::Origin;
use super::link::Link;
use super::{checker, observer};
use crate::copies::{FETCHED_UNWRITTEN, for_each_copy};
use crate::talk::Question;
use crate::team;

/// A longer copy takes more time than waiting for it does.
const LONGEST_PUT: usize = 64 << 10;

/// Whether the operation cannot fault, and the host cannot see it, so that nothing need wait for it.
fn can_be_told(device: usize, op: &Op) -> bool {
    let Op::Copy { route: Route::HostToDevice, to, bytes: bytes @ 1..=LONGEST_PUT, .. } = *op else {
        return matches!(op, Op::Signal(_))
            || matches!(op, Op::Write { to, .. } if !COMMON.contains(&(*to as usize)));
    };
    let range = to as usize..(to as usize).saturating_add(bytes);
    checker().hold().records(device).find(&range).is_some_and(|data| {
        let is_live = data.released.is_none() && data.origin != Origin::Associated;
        is_live
            && data.device.start <= range.start
            && range.end <= data.device.end
            && !COMMON.contains(&range.start)
    })
}

/// # Safety
/// The host's side of the operation is valid.
unsafe fn tell(link: &Link, op: &Op) {
    match *op {
        Op::Copy { to, from, bytes, .. } => {
            // SAFETY: passed on from the caller.
            let values = unsafe { std::slice::from_raw_parts(from as *const u8, bytes) };
            link.tell_kernels(&Question::Put(to, ByteBuf::from(values)));
        }
        Op::Write { to, value } => link.tell_kernels(&Question::Attach { to, value }),
        Op::Signal(milestone) => milestone.reach(),
        _ => unreachable!("it cannot be told"),
    }
}

/// # Safety
/// The host's side of every copy is valid.
pub unsafe fn run(device: usize, link: &Link, batch: &Batch) -> Result<()> {
    let is_told = || batch.ops.iter().all(|op| can_be_told(device, op));
    // SAFETY: passed on from the caller.
    let measured = unsafe {
        if batch.ops.iter().any(|op| matches!(op, Op::Launch)) {
            let mut batch = batch.clone();
            team::pack(&mut batch.launch);
            checker().hold().launch(
                device,
                batch.launch.kernel.handle.0,
                observer::current().unwrap_or_default(),
            );
            link.launch(&batch)?
        } else if is_told() {
            batch.ops.iter().for_each(|op| tell(link, op));
            Default::default()
        } else {
            link.device.run_measured(batch)?
        }
    };
    let (mut held, mut outcome) = (None, Ok(()));
    for op in &batch.ops {
        for_each_copy(batch, op, |route, to, from| {
            let ledger = held.get_or_insert_with(|| checker().hold());
            match route {
                Route::HostToDevice => ledger.copied_in(device, to, from),
                Route::DeviceToHost if outcome.is_ok() => {
                    outcome = ledger.copied_out(device, to, from, measured.grid == FETCHED_UNWRITTEN)
                }
                _ => {}
            }
        });
    }
    outcome
}
