//! One bit for each byte of memory.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::{ADDRESS_LIMIT, PAGE, pieces};

/// The bytes that one word of a plane stands for.
pub const WORD: usize = 64;
/// Bits are cleared by giving their pages back if they stand for this many bytes.
const LARGE: usize = 4 << 20;

/// Threads may change neighbouring bits at once. [`crate::reserve`] comes before any use.
#[derive(Clone, Copy)]
pub struct Plane(usize);

/// A word with 1 to 64 bits set.
#[inline]
pub fn low_bits(count: usize) -> u64 {
    u64::MAX >> (WORD - count)
}

impl Plane {
    pub(crate) const fn at(base: usize) -> Self {
        Self(base)
    }

    /// The bit of an address is bit `address % 8` of the byte at `base + address / 8`.
    pub const fn base(self) -> usize {
        self.0
    }

    #[inline]
    fn word(self, address: usize) -> &'static AtomicU64 {
        // SAFETY: the plane is reserved for good, and has a word for every address below the limit.
        unsafe { AtomicU64::from_ptr((self.0 + address % ADDRESS_LIMIT / WORD * 8) as *mut u64) }
    }

    #[inline]
    pub fn get(self, address: usize) -> bool {
        self.word(address).load(Relaxed) >> (address % WORD) & 1 == 1
    }

    /// The first address in the range whose bit has this value.
    #[inline]
    pub fn find(self, Range { mut start, end }: Range<usize>, value: bool) -> Option<usize> {
        let flip = if value { 0 } else { u64::MAX };
        while start < end {
            match (self.word(start).load(Relaxed) ^ flip) >> (start % WORD) {
                0 => start = (start | (WORD - 1)) + 1,
                bits => return Some(start + bits.trailing_zeros() as usize).filter(|&found| found < end),
            }
        }
        None
    }

    #[inline]
    pub fn any(self, range: Range<usize>) -> bool {
        self.find(range, true).is_some()
    }

    /// The longest runs of bits with this value. Bits up to the end of the last run may be changed meanwhile.
    #[inline]
    pub fn runs(
        self,
        Range { mut start, end }: Range<usize>,
        value: bool,
    ) -> impl Iterator<Item = Range<usize>> {
        std::iter::from_fn(move || {
            let first = self.find(start..end, value)?;
            start = self.find(first + 1..end, !value).unwrap_or(end);
            Some(first..start)
        })
    }

    pub fn fill(self, range: Range<usize>, value: bool) {
        if !value && range.len() >= LARGE {
            let inner = range.start.next_multiple_of(8 * PAGE)..range.end & !(8 * PAGE - 1);
            // SAFETY: these pages hold only the range's bits, and read as zero afterwards.
            unsafe {
                libc::madvise(self.word(inner.start).as_ptr().cast(), inner.len() / 8, libc::MADV_DONTNEED)
            };
            self.fill(range.start..inner.start, false);
            return self.fill(inner.end..range.end, false);
        }
        for piece in pieces(range, WORD) {
            self.change(
                piece.start,
                low_bits(piece.len()) << (piece.start % WORD),
                if value { u64::MAX } else { 0 },
            );
        }
    }

    /// The bits of 1 to 64 bytes, with the first byte's lowest.
    #[inline]
    pub fn load(self, range: Range<usize>) -> u64 {
        let [low, high] =
            [range.start, range.end - 1].map(|address| u128::from(self.word(address).load(Relaxed)));
        ((high << WORD | low) >> (range.start % WORD)) as u64 & low_bits(range.len())
    }

    /// Sets those bits from an address on that the mask picks.
    #[inline]
    pub fn store(self, address: usize, mask: u64, bits: u64) {
        let [mask, bits] = [mask, bits].map(|word| u128::from(word) << (address % WORD));
        self.change(address, mask as u64, bits as u64);
        self.change(address + WORD, (mask >> WORD) as u64, (bits >> WORD) as u64);
    }

    /// Writes nothing if nothing changes, so that a page of zeros stays unallocated.
    #[inline]
    fn change(self, address: usize, mask: u64, bits: u64) {
        let word = self.word(address);
        if mask == u64::MAX && (bits != 0 || word.load(Relaxed) != 0) {
            word.store(bits, Relaxed);
        } else if mask != 0 && (word.load(Relaxed) ^ bits) & mask != 0 {
            word.update(SeqCst, Relaxed, |old| old & !mask | bits & mask);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::{FLAGGED, JUDGED};

    fn reserve() {
        static ONCE: std::sync::Once = std::sync::Once::new();
        ONCE.call_once(|| crate::reserve().unwrap());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn agrees_with_an_array_of_booleans(
            fills in prop::collection::vec((0usize..300, 0usize..200, any::<bool>()), 0..12),
            start in 0usize..300,
            value: bool,
        ) {
            reserve();
            let mut model = [false; 500];
            FLAGGED.fill(0..500, false);
            for (start, length, value) in fills {
                model[start..start + length].fill(value);
                FLAGGED.fill(start..start + length, value);
            }
            let moved = FLAGGED.load(3..60);
            FLAGGED.store(start, low_bits(57), moved);
            model.copy_within(3..60, start);
            let runs: Vec<_> = FLAGGED.runs(start..450, value).collect();
            prop_assert!(runs.windows(2).all(|pair| pair[0].end < pair[1].start));
            prop_assert!(runs.into_iter().flatten().eq((start..450).filter(|&at| model[at] == value)));
            prop_assert!((0..500).all(|at| FLAGGED.get(at) == model[at]));
        }
    }

    #[test]
    fn clearing_a_large_range_spares_its_neighbours() {
        reserve();
        JUDGED.fill(0..3 * LARGE, true);
        JUDGED.fill(77..2 * LARGE + 5, false);
        assert!(JUDGED.runs(0..4 * LARGE, true).eq([0..77, 2 * LARGE + 5..3 * LARGE]));
    }
}
