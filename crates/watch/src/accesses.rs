//! What an access does to the bits, and when the hook hears of it.

use outboard_shadow::watch::{Access, Purpose, Tally};
use outboard_shadow::{ADDRESS_LIMIT, ARENA, ARMED, GUARD, disarm, overlap, suspect_runs};

pub fn check(access: &Access) -> Option<&'static Tally> {
    let range =
        access.address..access.address.checked_add(access.bytes).filter(|&end| end <= ADDRESS_LIMIT)?;
    if access.purpose != Purpose::Write {
        suspect_runs(range).next()?;
    } else if !ARMED.any(range.clone()) {
        return None;
    } else if GUARD.any(overlap(&range, &ARENA)) {
        GUARD.runs(overlap(&range, &ARENA), false).for_each(disarm);
    } else {
        disarm(range);
        return None;
    }
    crate::keeping_errno(|| crate::without_signals(|| (crate::hooks().suspect)(access)))
}

pub fn check_range(address: usize, bytes: usize, purpose: Purpose) {
    check(&Access { address, bytes, purpose });
}
