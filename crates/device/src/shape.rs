//! The layout of a strided copy.

use smallvec::SmallVec;

/// One level of repetition. Strides are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dimension {
    pub count: usize,
    pub to_stride: usize,
    pub from_stride: usize,
}

/// Contiguous runs of bytes, repeated along as few dimensions as can describe them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape {
    run: usize,
    /// Innermost first.
    dimensions: SmallVec<[Dimension; 3]>,
}

impl Shape {
    /// Takes dimensions innermost first. Gives `None` if either side's extent overflows.
    pub fn new(element_bytes: usize, dimensions: impl IntoIterator<Item = Dimension>) -> Option<Self> {
        let mut shape = Self::contiguous(element_bytes);
        for outer in dimensions {
            let follows = |to: Option<usize>, from: Option<usize>| {
                (to, from) == (Some(outer.to_stride), Some(outer.from_stride))
            };
            match shape.dimensions.last_mut() {
                _ if outer.count == 0 || shape.run == 0 => return Some(Self::contiguous(0)),
                _ if outer.count == 1 => {}
                None if follows(Some(shape.run), Some(shape.run)) => {
                    shape.run = shape.run.checked_mul(outer.count)?;
                }
                Some(inner)
                    if follows(
                        inner.to_stride.checked_mul(inner.count),
                        inner.from_stride.checked_mul(inner.count),
                    ) =>
                {
                    inner.count = inner.count.checked_mul(outer.count)?;
                }
                _ => shape.dimensions.push(outer),
            }
        }
        shape.dimensions.iter().try_fold(shape.run, |bytes, outer| bytes.checked_mul(outer.count))?;
        shape.extent(|outer| outer.to_stride)?;
        shape.extent(|outer| outer.from_stride)?;
        Some(shape)
    }

    #[inline]
    pub fn contiguous(bytes: usize) -> Self {
        Self { run: bytes, dimensions: SmallVec::new() }
    }

    pub fn run(&self) -> usize {
        self.run
    }

    /// Innermost first; each repeats at least twice.
    pub fn dimensions(&self) -> &[Dimension] {
        &self.dimensions
    }

    /// The bytes that are copied.
    pub fn bytes(&self) -> usize {
        self.dimensions.iter().fold(self.run, |bytes, outer| bytes * outer.count)
    }

    /// The distance from the first byte written to just past the last.
    pub fn to_extent(&self) -> usize {
        self.extent(|outer| outer.to_stride).expect("checked by `new`")
    }

    /// The distance from the first byte read to just past the last.
    pub fn from_extent(&self) -> usize {
        self.extent(|outer| outer.from_stride).expect("checked by `new`")
    }

    fn extent(&self, stride: impl Fn(&Dimension) -> usize) -> Option<usize> {
        self.dimensions.iter().try_fold(self.run, |extent, outer| {
            extent.checked_add(stride(outer).checked_mul(outer.count - 1)?)
        })
    }

    /// The two halves of this copy when it passes through a packed buffer: into it, and out of it.
    pub fn through_buffer(&self) -> (Self, Self) {
        let (mut gather, mut scatter, mut packed) = (self.clone(), self.clone(), self.run);
        for (into, out_of) in gather.dimensions.iter_mut().zip(&mut scatter.dimensions) {
            (into.to_stride, out_of.from_stride) = (packed, packed);
            packed *= into.count;
        }
        (gather, scatter)
    }

    /// Calls `visit` with the destination and source offsets of each repetition of the innermost
    /// `inner` dimensions. With none, that is each run.
    pub fn for_each(&self, inner: usize, mut visit: impl FnMut(usize, usize)) {
        fn walk(outer: &[Dimension], to: usize, from: usize, visit: &mut impl FnMut(usize, usize)) {
            let Some((outermost, rest)) = outer.split_last() else { return visit(to, from) };
            for index in 0..outermost.count {
                walk(rest, to + index * outermost.to_stride, from + index * outermost.from_stride, visit);
            }
        }
        walk(&self.dimensions[inner.min(self.dimensions.len())..], 0, 0, &mut visit);
    }

    /// Calls `visit` with the two offsets and the shape of each piece, none of more than `limit` bytes.
    pub fn try_for_each_piece<E>(
        &self,
        limit: usize,
        visit: &mut dyn FnMut(usize, usize, &Self) -> Result<(), E>,
    ) -> Result<(), E> {
        if self.bytes() <= limit {
            return visit(0, 0, self);
        }
        let mut inner = self.clone();
        let outer = inner.dimensions.pop().unwrap_or_else(|| Dimension {
            count: std::mem::replace(&mut inner.run, 1),
            to_stride: 1,
            from_stride: 1,
        });
        let step = (limit / inner.bytes()).max(1);
        (0..outer.count).step_by(step).try_for_each(|first| {
            let dimensions = inner
                .dimensions
                .iter()
                .copied()
                .chain([Dimension { count: step.min(outer.count - first), ..outer }]);
            let piece = Self::new(inner.run, dimensions).expect("smaller than the whole");
            let (to, from) = (first * outer.to_stride, first * outer.from_stride);
            piece.try_for_each_piece(limit, &mut |a, b, piece| visit(to + a, from + b, piece))
        })
    }

    /// Performs the copy between two places that the host can reach.
    ///
    /// # Safety
    /// Both sides are valid over their extents.
    pub unsafe fn copy_on_host(&self, to: *mut u8, from: *const u8) {
        /// `RUN` is the run's length, or 0 for any: a constant turns the call into a load and a store.
        unsafe fn rows<const RUN: usize>(shape: &Shape, to: *mut u8, from: *const u8) {
            let Dimension { count, to_stride, from_stride } = shape.dimensions[0];
            let run = shape.run;
            shape.for_each(1, move |to_offset, from_offset| {
                let (mut to, mut from) = (to.wrapping_add(to_offset), from.wrapping_add(from_offset));
                for _ in 0..count {
                    // SAFETY: each run lies within both extents.
                    unsafe { std::ptr::copy(from, to, if RUN == 0 { run } else { RUN }) };
                    (to, from) = (to.wrapping_add(to_stride), from.wrapping_add(from_stride));
                }
            });
        }
        if self.dimensions.is_empty() {
            // SAFETY: passed on from the caller.
            return unsafe { crate::cpu::bulk::copy(to, from, self.run) };
        }
        let copy = match self.run {
            1 => rows::<1>,
            2 => rows::<2>,
            4 => rows::<4>,
            8 => rows::<8>,
            12 => rows::<12>,
            16 => rows::<16>,
            24 => rows::<24>,
            32 => rows::<32>,
            _ => rows::<0>,
        };
        // SAFETY: passed on from the caller.
        unsafe { copy(self, to, from) }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn copies_the_bytes_that_nested_loops_would(
            element in 1usize..18,
            limit in 1usize..200,
            levels in prop::collection::vec((0usize..4, 0usize..2, 0usize..2), 0..4),
        ) {
            let (mut to_stride, mut from_stride) = (element, element);
            let mut dimensions = Vec::new();
            let mut pairs: Vec<(usize, usize)> = (0..element).map(|byte| (byte, byte)).collect();
            for (count, to_gap, from_gap) in levels {
                (to_stride, from_stride) = (to_stride + to_gap * 3, from_stride + from_gap * 5);
                dimensions.push(Dimension { count, to_stride, from_stride });
                pairs = (0..count)
                    .flat_map(|i| pairs.iter().map(move |(to, from)| (to + i * to_stride, from + i * from_stride)))
                    .collect();
                (to_stride, from_stride) = (to_stride * count.max(1), from_stride * count.max(1));
            }
            let shape = Shape::new(element, dimensions).unwrap();
            let source: Vec<u8> = (0..shape.from_extent()).map(|i| (i % 255) as u8 + 1).collect();
            let mut expected = vec![0; shape.to_extent()];
            pairs.iter().for_each(|&(to, from)| expected[to] = source[from]);

            let (mut direct, mut staged) = (vec![0; expected.len()], vec![0; expected.len()]);
            let mut buffer = vec![0; shape.bytes()];
            let (gather, scatter) = shape.through_buffer();
            // SAFETY: each vector has its side's extent.
            unsafe {
                shape.copy_on_host(direct.as_mut_ptr(), source.as_ptr());
                gather.try_for_each_piece(limit, &mut |to, from, piece| {
                    prop_assert!(piece.bytes() <= limit);
                    piece.copy_on_host(buffer.as_mut_ptr().add(to), source.as_ptr().add(from));
                    Ok(())
                })?;
                scatter.copy_on_host(staged.as_mut_ptr(), buffer.as_ptr());
            }
            prop_assert_eq!(shape.bytes(), pairs.len());
            prop_assert_eq!(&direct, &expected);
            prop_assert_eq!(&staged, &expected);
        }
    }

    #[test]
    fn refuses_an_extent_that_overflows() {
        let rows = Dimension { count: 3, to_stride: usize::MAX / 2, from_stride: 16 };
        assert_eq!(Shape::new(8, [rows]), None);
    }
}
