//! A few bits for every byte of a process, and the calls of the library that watches them.
//!
//! The bits are at fixed addresses, so that translated code finds them with a shift. Those addresses
//! are clear of all that Linux chooses by itself, with any stack limit and up to 32 bits of randomness.

mod plane;
pub mod watch;
pub mod written;

use std::io;
use std::ops::Range;

pub use plane::{Plane, WORD, low_bits};

pub const PAGE: usize = 4096;
const TERABYTE: usize = 1 << 40;
/// No process has memory from here on.
pub const ADDRESS_LIMIT: usize = 128 * TERABYTE;

/// Device memory. Each worker has a part of it, and the program has none.
pub const ARENA: Range<usize> = 24 * TERABYTE..32 * TERABYTE;
/// Memory that the program and its workers all have.
pub const COMMON: Range<usize> = 82 * TERABYTE..82 * TERABYTE + TERABYTE / 4;

/// Reading the byte may be a bug. This counts only while the byte is also armed.
pub const FLAGGED: Plane = Plane::at(32 * TERABYTE);
/// The next write of the byte matters. It clears this bit and the flag, and logs the page in [`written`].
pub const ARMED: Plane = Plane::at(64 * TERABYTE);
/// The two copies of the byte have been compared, or need not be, since the other side wrote it.
pub const JUDGED: Plane = Plane::at(48 * TERABYTE);
/// The byte belongs to no block, so a write leaves it armed. Only the arena has these bits.
pub const GUARD: Plane = Plane::at(81 * TERABYTE - ARENA.start / 8);

const PAGE_LINKS: usize = 80 * TERABYTE;

/// Makes room for all the bits. They take memory only where they are set.
pub fn reserve() -> io::Result<()> {
    // SAFETY: nothing else is replaced.
    unsafe {
        map(ARENA, libc::PROT_NONE, libc::MAP_FIXED_NOREPLACE)?;
        map(FLAGGED.base()..COMMON.start, libc::PROT_READ | libc::PROT_WRITE, libc::MAP_FIXED_NOREPLACE)
    }
}

/// Puts fresh pages in a range. Core dumps leave them out.
///
/// # Safety
/// If the flags let it replace memory, nothing uses that.
pub unsafe fn map(range: Range<usize>, access: i32, flags: i32) -> io::Result<()> {
    let flags = flags | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: passed on from the caller.
    unsafe {
        if libc::mmap(range.start as _, range.len(), access, flags, -1, 0) == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        libc::madvise(range.start as _, range.len(), libc::MADV_DONTDUMP);
        libc::madvise(range.start as _, range.len(), libc::MADV_NOHUGEPAGE);
    }
    Ok(())
}

/// The part that two ranges share, which may be empty.
pub fn overlap(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    let start = a.start.max(b.start);
    start..a.end.min(b.end).max(start)
}

/// Cuts a range at every multiple of `step`, a power of two.
#[inline]
pub fn pieces(Range { mut start, end }: Range<usize>, step: usize) -> impl Iterator<Item = Range<usize>> {
    std::iter::from_fn(move || {
        let piece = start..end.min((start | (step - 1)) + 1);
        start = piece.end;
        Some(piece).filter(|piece| !piece.is_empty())
    })
}

/// The runs of bytes whose reading may be a bug.
pub fn suspect_runs(range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    FLAGGED.runs(range, true).flat_map(|run| ARMED.runs(run, true))
}

/// Notes that the bytes, none of which is a guard, have been written.
pub fn disarm(range: Range<usize>) {
    for run in ARMED.runs(range, true) {
        ARMED.fill(run.clone(), false);
        FLAGGED.fill(run.clone(), false);
        written::log(run);
    }
}

/// Makes the bytes valid, and watches for their next write.
pub fn rearm(range: Range<usize>) {
    FLAGGED.fill(range.clone(), false);
    JUDGED.fill(range.clone(), false);
    ARMED.fill(range, true);
}

/// In a worker, the runs of bytes that nothing has written.
pub fn unwritten_runs(range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let is_guard = |run: &Range<usize>| GUARD.any(overlap(run, &ARENA));
    suspect_runs(range).flat_map(|run| JUDGED.runs(run, false)).filter(move |run| !is_guard(run))
}

pub fn set_unwritten(range: Range<usize>) {
    JUDGED.fill(range.clone(), false);
    ARMED.fill(range.clone(), true);
    FLAGGED.fill(range, true);
}

/// Whether some of the bytes are neither flagged nor last written by the other side.
pub fn is_partly_valid(range: Range<usize>) -> bool {
    ARMED.find(range.clone(), false).is_some()
        || FLAGGED.runs(range, false).any(|run| JUDGED.find(run, false).is_some())
}
