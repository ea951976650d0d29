//! Divides a loop's iterations among threads or teams. They are numbered from 0, without a sign.

use core::ops::{Add, Div, Mul, Rem, Sub};

pub trait Index:
    Copy
    + Ord
    + From<u32>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Rem<Output = Self>
{
    const ZERO: Self;
    const ONE: Self;
    fn saturating_mul(self, other: Self) -> Self;
}

macro_rules! index {
    ($($type:ty)*) => {$(
        impl Index for $type {
            const ZERO: Self = 0;
            const ONE: Self = 1;
            fn saturating_mul(self, other: Self) -> Self {
                self.saturating_mul(other)
            }
        }
    )*};
}
index!(u32 u64);

/// One of `count` threads or teams.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Member {
    pub number: u32,
    pub count: u32,
}

impl Member {
    pub const ALONE: Self = Self { number: 0, count: 1 };

    /// This team's `thread` among the threads of all teams, unless there are too many to number.
    pub fn with(self, thread: Self) -> Option<Self> {
        let count = self.count.checked_mul(thread.count)?;
        Some(Self { number: self.number * thread.count + thread.number, count })
    }

    /// The start and length of its part, when `trips` are cut into blocks that differ by one at most.
    pub fn block<I: Index>(self, trips: I) -> (I, I) {
        let (number, count) = (I::from(self.number), I::from(self.count.max(1)));
        let (least, longer) = (trips / count, trips % count);
        (number * least + number.min(longer), if number < longer { least + I::ONE } else { least })
    }

    /// Its part, when chunks are dealt in turn.
    pub fn chunks<I: Index>(self, trips: I, chunk: I) -> Spans<I> {
        let (start, stride) =
            (chunk.saturating_mul(self.number.into()), chunk.saturating_mul(self.count.into()));
        Spans { start, length: chunk, stride, end: trips }
    }
}

/// Evenly spaced runs of iterations. It gives the start and the length of each.
pub struct Spans<I> {
    start: I,
    length: I,
    stride: I,
    end: I,
}

impl<I: Index> Spans<I> {
    pub fn single((start, length): (I, I)) -> Self {
        Self { start, length, stride: length, end: start + length }
    }
}

impl<I: Index> Iterator for Spans<I> {
    type Item = (I, I);

    fn next(&mut self) -> Option<(I, I)> {
        let start = Some(self.start).filter(|&start| start < self.end)?;
        self.start = start + self.stride.min(self.end - start);
        Some((start, self.length.min(self.end - start)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn blocks_tile_the_loop(trips in prop_oneof![0u32..100, any::<u32>()], count in 1u32..70) {
            let mut end = 0;
            for number in 0..count {
                let (start, length) = Member { number, count }.block(trips);
                prop_assert_eq!(start, end);
                prop_assert!((trips / count..=trips.div_ceil(count)).contains(&length));
                end += length;
            }
            prop_assert_eq!(end, trips);
        }

        #[test]
        fn chunks_tile_the_loop(trips: u32, chunk in 1u32 << 24.., count in 1u32..70) {
            let mut dealt = Vec::new();
            for number in 0..count {
                dealt.extend(Member { number, count }.chunks(trips, chunk).map(|(start, length)| (start, length, number)));
            }
            dealt.sort_unstable();
            let starts = (0..trips).step_by(chunk as usize);
            let due = starts.zip((0..count).cycle()).map(|(start, number)| (start, chunk.min(trips - start), number));
            prop_assert_eq!(dealt, due.collect::<Vec<_>>());
        }
    }
}
