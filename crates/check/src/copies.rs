//! The ranges that a copy moves.

use std::ops::Range;

use outboard_device::{Batch, Op, Route};

/// Calls `visit` with the destination and the source of each contiguous run, if the operation is a copy.
pub fn for_each_copy(batch: &Batch, op: &Op, mut visit: impl FnMut(Route, Range<usize>, Range<usize>)) {
    let range = |start: u64, offset: usize, bytes: usize| {
        start as usize + offset..(start as usize + offset).saturating_add(bytes)
    };
    match *op {
        Op::Copy { route, to, from, bytes } => visit(route, range(to, 0, bytes), range(from, 0, bytes)),
        Op::StridedCopy { route, to, from, shape } => {
            let shape = &batch.shapes[shape];
            shape.for_each(0, |into, out_of| {
                visit(route, range(to, into, shape.run()), range(from, out_of, shape.run()))
            });
        }
        _ => {}
    }
}

/// A worker's reply to a batch says in its grid, which has no other use, that it has copied out bytes that
/// nothing had written. Only then is it asked which.
pub const FETCHED_UNWRITTEN: [u32; 2] = [1, 0];

/// The range that lies as far from `to` as this one does from `from`.
pub fn moved(range: Range<usize>, from: usize, to: usize) -> Range<usize> {
    let start = range.start.wrapping_sub(from).wrapping_add(to);
    start..start + range.len()
}
