//! The `omp_target_*` routines that copy and fill, at once or as tasks.

use std::ffi::{c_int, c_void};

use outboard_device::{Dimension, Shape};
use outboard_runtime::{Error, Place, Result, Workspace};

use crate::failure::{Routine, status};
use crate::tasks::{self, DependObjects};
use crate::{array, runtime};

/// A copy whose arguments have been checked.
struct Transfer {
    to: (Place<'static>, u64),
    from: (Place<'static>, u64),
    shape: Shape,
}

/// One side of a copy, as the program gives it.
#[derive(Clone, Copy)]
struct Side {
    pointer: usize,
    device: c_int,
}

impl Transfer {
    #[inline]
    fn new(to: Side, to_offset: usize, from: Side, from_offset: usize, shape: Shape) -> Result<Self> {
        let locate = |side: Side, offset: usize, extent: usize| {
            let start = side
                .pointer
                .checked_add(offset)
                .filter(|start| start.checked_add(extent).is_some_and(|end| end <= isize::MAX as usize));
            match start {
                _ if side.pointer == 0 && extent > 0 => {
                    Err(Error::misuse("a pointer is null\nCheck that its allocation succeeded."))
                }
                Some(start) => Ok((runtime().place(side.device.into())?, start as u64)),
                None => Err(overflow()),
            }
        };
        Ok(Self {
            to: locate(to, to_offset, shape.to_extent())?,
            from: locate(from, from_offset, shape.from_extent())?,
            shape,
        })
    }

    /// # Safety
    /// The program vouches for both sides.
    #[inline]
    unsafe fn run(self) -> Result<()> {
        // SAFETY: passed on from the caller.
        Workspace::with(|workspace| unsafe { runtime().copy(workspace, self.to, self.from, self.shape) })
    }
}

fn overflow() -> Box<Error> {
    Error::misuse("a size or an offset overflows\nCheck for a negative or uninitialised argument.")
}

/// The arguments of `omp_target_memcpy_rect` that describe the block, each outermost first.
struct Block<'a> {
    element: usize,
    volume: &'a [usize],
    offsets: [&'a [usize]; 2],
    sizes: [&'a [usize]; 2],
}

impl Block<'_> {
    fn transfer(&self, to: Side, from: Side) -> Result<Transfer> {
        let rank = self.volume.len();
        if rank == 0
            || self.element == 0
            || self.offsets.iter().chain(&self.sizes).any(|array| array.len() != rank)
        {
            return Err(Error::misuse(
                "an array argument is null, or the element size or the number of dimensions is below 1",
            ));
        }
        let (mut strides, mut offsets) = ([self.element; 2], [0usize; 2]);
        let mut dimensions = smallvec::SmallVec::<[Dimension; 4]>::new();
        for (level, &count) in self.volume.iter().enumerate().rev() {
            dimensions.push(Dimension { count, to_stride: strides[0], from_stride: strides[1] });
            for (side, name) in ["destination", "source"].into_iter().enumerate() {
                let (offset, size) = (self.offsets[side][level], self.sizes[side][level]);
                // The outermost size plays no part in any address, and programs are loose about it.
                if level > 0 && offset.checked_add(count).is_none_or(|end| end > size) {
                    let advice = "Check the volume, the offsets and the dimensions.";
                    return Err(Error::misuse(format!(
                        "in dimension {level}, {count} elements at offset {offset} do not fit in the {name}'s {size}\n{advice}"
                    )));
                }
                offsets[side] = offset
                    .checked_mul(strides[side])
                    .and_then(|bytes| bytes.checked_add(offsets[side]))
                    .ok_or_else(overflow)?;
                strides[side] = strides[side].checked_mul(size).ok_or_else(overflow)?;
            }
        }
        Transfer::new(
            to,
            offsets[0],
            from,
            offsets[1],
            Shape::new(self.element, dimensions).ok_or_else(overflow)?,
        )
    }
}

/// Checks a copy now, and runs it now or, given depend objects, as a task.
///
/// # Safety
/// The program vouches for the copy's memory and for the objects.
#[inline]
unsafe fn copy(
    routine: Routine,
    device: c_int,
    later: Option<DependObjects>,
    check: impl FnOnce() -> Result<Transfer>,
) -> c_int {
    // SAFETY: passed on from the caller.
    status(routine.try_on(device, |_| unsafe {
        let transfer = check()?;
        match later {
            None => transfer.run(),
            Some(objects) => tasks::spawn(objects, routine.later(device, |_| transfer.run())),
        }
    }))
}

/// Defines a routine and its `_async` twin, which takes depend objects after the same arguments.
macro_rules! with_async_twin {
    ($name:ident, $twin:ident, ($($argument:ident: $type:ty),*) -> $result:ty, |$routine:ident, $later:ident| $body:expr) => {
        /// # Safety
        /// The arguments are as OpenMP demands.
        pub unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            let ($routine, $later) = (Routine(stringify!($name)), None::<DependObjects>);
            // SAFETY: passed on from the caller.
            unsafe { $body }
        }

        /// # Safety
        /// The arguments are as OpenMP demands.
        pub unsafe extern "C" fn $twin($($argument: $type,)* count: c_int, objects: *const *const c_void) -> $result {
            let ($routine, $later) = (Routine(stringify!($twin)), Some(DependObjects { count, objects }));
            // SAFETY: passed on from the caller.
            unsafe { $body }
        }
    };
}

with_async_twin!(
    omp_target_memcpy,
    omp_target_memcpy_async,
    (to: usize, from: usize, bytes: usize, to_offset: usize, from_offset: usize, to_device: c_int, from_device: c_int) -> c_int,
    |routine, later| copy(routine, to_device, later, || {
        let (to, from) = (Side { pointer: to, device: to_device }, Side { pointer: from, device: from_device });
        Transfer::new(to, to_offset, from, from_offset, Shape::contiguous(bytes))
    })
);

with_async_twin!(
    omp_target_memcpy_rect,
    omp_target_memcpy_rect_async,
    (
        to: usize, from: usize, element: usize, rank: c_int, volume: *const usize,
        to_offsets: *const usize, from_offsets: *const usize, to_sizes: *const usize, from_sizes: *const usize,
        to_device: c_int, from_device: c_int
    ) -> c_int,
    |routine, later| match (to, from) {
        // The program asks how many dimensions are supported.
        (0, 0) => c_int::MAX,
        _ => copy(routine, to_device, later, || {
            let read = |first| array(first, rank.max(0) as usize);
            let (offsets, sizes) = ([to_offsets, from_offsets].map(read), [to_sizes, from_sizes].map(read));
            let block = Block { element, volume: read(volume), offsets, sizes };
            block.transfer(Side { pointer: to, device: to_device }, Side { pointer: from, device: from_device })
        }),
    }
);

with_async_twin!(
    omp_target_memset,
    omp_target_memset_async,
    (to: usize, value: c_int, bytes: usize, device: c_int) -> usize,
    |routine, later| routine.on(device, |place| {
        let fill = move |place| Workspace::with(|workspace| runtime().fill(workspace, (place, to as u64), value as u8, bytes));
        match later {
            _ if to == 0 => {}
            _ if to.checked_add(bytes).is_none_or(|end| end > isize::MAX as usize) => return Err(overflow()),
            None => fill(place)?,
            Some(objects) => tasks::spawn(objects, routine.later(device, fill))?,
        }
        Ok(to)
    })
);
