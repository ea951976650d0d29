//! Compares the device's copy of some bytes with the host's.

use std::ops::Range;

use outboard_shadow::{ADDRESS_LIMIT, ARMED, COMMON, FLAGGED, JUDGED, PAGE, WORD, low_bits};
use serde_bytes::ByteBuf;

use super::State;

const POINTER: usize = size_of::<usize>();

/// The parts of a range between runs, which are in order and within it.
pub fn gaps(
    range: Range<usize>,
    runs: impl Iterator<Item = Range<usize>>,
) -> impl Iterator<Item = Range<usize>> {
    runs.chain(std::iter::once(range.end..range.end))
        .scan(range.start, |next, run| Some(std::mem::replace(next, run.end)..run.start))
}

fn words(address: usize, values: &[u8]) -> impl Iterator<Item = (Range<usize>, &[u8])> {
    (address..)
        .step_by(WORD)
        .zip(values.chunks(WORD))
        .map(|(start, values)| (start..start + values.len(), values))
}

impl State {
    /// Drops what is known about addresses that are no longer in use.
    pub fn forget(&mut self, range: Range<usize>) {
        self.attached.extract_if(range.clone(), |_| true).for_each(drop);
        self.faults.close(range);
    }

    /// Flags the bytes that now differ. Those that nothing has written stay so.
    pub fn host_wrote(&self, address: usize, values: &[u8]) {
        for (range, values) in words(address, values) {
            let unwritten =
                ARMED.load(range.clone()) & FLAGGED.load(range.clone()) & !JUDGED.load(range.clone());
            let written = !unwritten & low_bits(range.len());
            JUDGED.store(range.start, written, u64::MAX);
            ARMED.store(range.start, written, u64::MAX);
            FLAGGED.store(range.start, written, self.differences(range.start, values));
        }
    }

    /// Answers [`crate::talk::Question::Compare`]. The host stops watching the other bytes, so they are armed.
    pub fn compare(&self, address: usize, values: &[u8]) -> ByteBuf {
        let compare = |(range, values): (Range<usize>, &[u8])| {
            let written = !ARMED.load(range.clone()) & low_bits(range.len());
            let changed = written & self.differences(range.start, values);
            JUDGED.store(range.start, written & !changed, 0);
            ARMED.store(range.start, written & !changed, u64::MAX);
            changed.to_le_bytes()
        };
        ByteBuf::from(words(address, values).flat_map(compare).collect::<Vec<_>>())
    }

    /// A bit for each of up to 64 bytes that differs. A pointer to device memory is meant to differ.
    fn differences(&self, address: usize, values: &[u8]) -> u64 {
        // SAFETY: the program asks only about live blocks, and variables of loaded images.
        let own = unsafe { std::slice::from_raw_parts(address as *const u8, values.len()) };
        if own == values {
            return 0;
        }
        let (end, mut bits) = (address + values.len(), 0);
        for (index, (own, value)) in own.iter().zip(values).enumerate() {
            bits |= u64::from(own != value) << index;
        }
        // SAFETY: an aligned word is on the same page as each of its bytes.
        let holds_pointer =
            |&word: &usize| self.is_device_pointer(unsafe { (word as *const usize).read_volatile() });
        let pointers = (address / POINTER * POINTER..end).step_by(POINTER).filter(holds_pointer);
        for pointer in pointers.chain(self.attached.range(address + 1 - POINTER..end).copied()) {
            let (first, last) = (pointer.max(address), (pointer + POINTER).min(end));
            bits &= !(low_bits(last - first) << (first - address));
        }
        bits
    }

    fn is_device_pointer(&self, value: usize) -> bool {
        // SAFETY: the call writes one byte for the one page.
        let is_mapped = || unsafe { libc::mincore((value / PAGE * PAGE) as _, 1, &mut 0) } == 0;
        // The images and the kernels' own heap are above the checker's addresses.
        self.arena.holding(value).is_some() || ((COMMON.end..ADDRESS_LIMIT).contains(&value) && is_mapped())
    }
}
