//! Finds and claims runs of free pages in the heap's bitmap.

use core::sync::atomic::Ordering::{AcqRel, Relaxed, Release};

use super::{Heap, PAGE};

/// The bits of the pages from `start` to `end` that lie in the word of `start`.
fn mask(start: u64, end: u64) -> u64 {
    let bits = (end - start).min(64 - start % 64);
    u64::MAX >> (64 - bits) << (start % 64)
}

fn next_word(page: u64) -> u64 {
    (page | 63) + 1
}

impl Heap {
    /// The first page from `start` to `end` that is in use, or with `invert` all ones, free. Else `end`.
    fn find(&self, mut start: u64, end: u64, invert: u64) -> u64 {
        while start < end {
            match (self.word(start / 64).load(Relaxed) ^ invert) & mask(start, end) {
                0 => start = next_word(start),
                bits => return start / 64 * 64 + u64::from(bits.trailing_zeros()),
            }
        }
        end
    }

    fn clear(&self, mut start: u64, end: u64) {
        while start < end {
            self.word(start / 64).fetch_and(!mask(start, end), Release);
            start = next_word(start);
        }
    }

    /// Marks a run as in use, unless another thread gets some of it first.
    fn mark(&self, start: u64, end: u64) -> bool {
        let mut page = start;
        while page < end {
            let bits = mask(page, end);
            let take = |word| (word & bits == 0).then_some(word | bits);
            if self.word(page / 64).fetch_update(AcqRel, Relaxed, take).is_err() {
                self.clear(start, page);
                return false;
            }
            page = next_word(page);
        }
        true
    }

    /// The first free run at or after `start`, by one look at the bitmap.
    fn free_run(&self, mut start: u64, count: u64, align: u64) -> Option<u64> {
        let layout = &self.header().layout;
        loop {
            start = self.find(start, layout.pages, u64::MAX);
            start += ((layout.first_page + start * PAGE).wrapping_neg() & (align - 1)) / PAGE;
            let end = start.checked_add(count).filter(|&end| end <= layout.pages)?;
            match self.find(start, end, 0) {
                used if used < end => start = used,
                _ => return Some(start),
            }
        }
    }

    /// Takes `count` pages in a row, and gives the first.
    pub(super) fn claim(&self, count: u64, align: u64, thread: u32) -> Option<u64> {
        let rover = &self.header().rover;
        let (mut from, mut spread) = (rover.load(Relaxed), 32u64);
        loop {
            match self.free_run(from, count, align) {
                None if from == 0 => return None,
                None => from = 0,
                Some(start) if self.mark(start, start + count) => {
                    rover.store(start + count, Relaxed);
                    return Some(start);
                }
                // Threads that all chose one run would all choose the next, so the losers scatter.
                Some(start) => {
                    let draw = u64::from(thread.wrapping_mul(0x9e37_79b9));
                    from = start + count * ((draw * spread) >> 32);
                    spread = (spread * 4).min(1 << 20);
                }
            }
        }
    }

    pub(super) fn release(&self, start: u64, count: u64) {
        self.clear(start, start + count);
        self.header().rover.fetch_min(start, Relaxed);
    }
}
