//! Keeps a `target data` region on the device that it began on.
//!
//! Compilers pass "the default device" at its end too, and the program may have changed that meanwhile.
//! They also make the same calls for `enter data` and `exit data`, which must follow the change. But
//! `enter data` never has `from`, and `exit data` never has `to`.

use std::cell::Cell;

use outboard_runtime::MapFlags;

use crate::maps::Maps;

/// A region is known by its array of bases, which both of its calls get.
#[derive(Clone, Copy)]
struct Begun {
    bases: usize,
    types: *const u64,
    count: usize,
    device: i64,
}

/// The latest calls, by a hash of their arrays. `enter data` has no end, so they cannot be a stack.
const REMEMBERED: usize = 64;

thread_local!(static BEGUN: [Cell<Option<Begun>>; REMEMBERED] = const { [const { Cell::new(None) }; REMEMBERED] });

fn place(maps: &Maps) -> usize {
    (maps.bases as usize).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - REMEMBERED.ilog2())
}

#[inline]
pub fn begin(maps: &Maps, count: usize, device: i64) {
    let begun = Begun { bases: maps.bases as usize, types: maps.types, count, device };
    BEGUN.with(|all| all[place(maps)].set(Some(begun)));
}

/// The device for an end call, given today's default.
///
/// # Safety
/// The arrays hold `count` values each.
#[inline]
pub unsafe fn end(maps: &Maps, count: usize, default: i64) -> i64 {
    let take = |slot: &Cell<Option<Begun>>| {
        slot.get().filter(|begun| begun.bases == maps.bases as usize).inspect(|_| slot.set(None))
    };
    let begun = BEGUN.with(|all| take(&all[place(maps)]));
    let begun =
        begun.filter(|begun| begun.device != default && (begun.types, begun.count) == (maps.types, count));
    // One array of types can serve both `enter data` and `exit data` only if it has neither direction.
    let moves_data =
        |bits: &u64| MapFlags::from_bits_retain(*bits as u32).intersects(MapFlags::TO | MapFlags::FROM);
    // SAFETY: passed on from the caller.
    begun
        .filter(|_| unsafe { crate::array(maps.types, count) }.iter().any(moves_data))
        .map_or(default, |begun| begun.device)
}
