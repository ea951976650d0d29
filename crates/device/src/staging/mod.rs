//! Turns a batch into few commands for a GPU's queue, by way of pinned host memory.
//!
//! Small copies that lie together become one transfer. Large ones go in pieces, so that the host
//! fills one half of the staging memory while the GPU drains the other. Strided copies are packed on
//! the host, so that only their bytes cross the bus.

mod lanes;
pub mod marks;
mod ranges;
mod ring;

use std::ops::Range;
use std::time::Duration;

pub use lanes::Lanes;
use marks::Probe;
pub use ranges::Ranges;
use ring::Ring;

use crate::{
    Batch, DeviceAddress, DeviceError, Dimension, Launch, Measured, Milestone, Op, Result, Route, Shape,
};

/// Copies up to this size are merged with their neighbours.
const SMALL: usize = 64 << 10;
/// Sending a gap this long costs less than another command.
const GAP: u64 = 16 << 10;
const LARGEST_MERGED: u64 = 128 << 10;
const SMALLEST_PIECE: usize = 128 << 10;
/// The most that drivers take as the distance between rows.
const LARGEST_PITCH: usize = i32::MAX as usize;

/// Rows of `width` bytes, as one command copies them.
#[derive(Clone, Copy, Debug)]
pub struct Rows {
    pub width: usize,
    pub rows: Dimension,
}

/// A point in a queue that the host can wait for.
#[derive(Clone, Copy)]
pub enum Marker {
    Half(usize),
    /// These two keep the time at which the GPU got to them.
    Start,
    Stop,
}

/// One in-order queue of a GPU. Host addresses that it is given are pinned.
pub trait Queue {
    fn allocate_pinned(&mut self, bytes: usize) -> Result<usize>;
    fn free_pinned(&mut self, address: usize);
    /// Whether the next command can be a copy of this range as it is. The queue may pin it to that end.
    fn is_pinned(&mut self, host: Range<usize>) -> bool;
    /// The allocation that holds a device address, unless that belongs to an image or to another library.
    fn allocation(&self, address: DeviceAddress) -> Option<Range<DeviceAddress>>;

    fn copy(&mut self, route: Route, to: u64, from: u64, bytes: usize) -> Result<()>;
    fn copy_rows(&mut self, route: Route, to: u64, from: u64, rows: Rows) -> Result<()>;
    fn fill(&mut self, to: DeviceAddress, value: u8, bytes: usize) -> Result<()>;
    fn launch(&mut self, launch: &Launch) -> Result<()>;
    fn mark(&mut self, marker: Marker) -> Result<()>;
    fn wait_for(&mut self, marker: Marker) -> Result<()>;
    /// Marks the end of the queue for other threads. There is one such mark in a batch.
    fn probe(&mut self) -> Result<Probe>;
    fn synchronize(&mut self) -> Result<()>;
    /// From [`Marker::Start`] to [`Marker::Stop`], both of which have been reached.
    fn elapsed(&mut self) -> Result<Duration>;
}

/// One transfer that stands for several small operations.
struct Span {
    device: Range<DeviceAddress>,
    /// Its operations, as a range of [`Lane::merged`].
    parts: Range<usize>,
}

/// A queue with its staging memory. It runs one batch at a time.
struct Lane<Q: Queue> {
    queue: Q,
    ring: Ring,
    /// The device range and the index of each operation that is being merged.
    merged: Vec<(Range<DeviceAddress>, usize)>,
    /// The batch's milestone, until it is reached.
    signal: Option<Milestone>,
    has_launched: bool,
}

/// The direction and the device range of an operation that can be merged.
fn small(op: &Op) -> Option<(Route, Range<DeviceAddress>)> {
    match *op {
        Op::Write { to, .. } => Some((Route::HostToDevice, to..to + size_of::<u64>() as u64)),
        Op::Copy { bytes, .. } if bytes > SMALL => None,
        Op::Copy { route: route @ Route::HostToDevice, to: at, bytes, .. }
        | Op::Copy { route: route @ Route::DeviceToHost, from: at, bytes, .. } => {
            Some((route, at..at + bytes as u64))
        }
        _ => None,
    }
}

impl<Q: Queue> Lane<Q> {
    pub fn new(queue: Q) -> Self {
        Self { queue, ring: Ring::default(), merged: Vec::new(), signal: None, has_launched: false }
    }

    /// # Safety
    /// As for [`crate::Device::submit`].
    pub unsafe fn start(&mut self, batch: &Batch) -> Result<()> {
        self.has_launched = false;
        let mut rest = &batch.ops[..];
        while let Some(op) = rest.first() {
            let mut taken = 1;
            // SAFETY: passed on from the caller.
            unsafe {
                match (small(op), *op) {
                    (Some((route, _)), _) => {
                        // A milestone among them may as well be reached after the last.
                        let belongs = |op: &&Op| {
                            matches!(op, Op::Signal(_)) || small(op).is_some_and(|(other, _)| other == route)
                        };
                        taken = rest.iter().take_while(belongs).count();
                        self.merge(route, &rest[..taken], &batch.unset)?;
                    }
                    (_, Op::Copy { route, to, from, bytes }) => self.copy(route, to, from, bytes)?,
                    (_, Op::StridedCopy { route, to, from, shape }) => {
                        self.copy_strided(route, to, from, &batch.shapes[shape])?
                    }
                    (_, Op::Fill { to, value, bytes }) => self.queue.fill(to, value, bytes)?,
                    (_, Op::Launch) => self.launch(&batch.launch)?,
                    (_, Op::Signal(_) | Op::Write { .. }) => {}
                }
            }
            let (done, later) = rest.split_at(taken);
            if let Some(&Op::Signal(milestone)) = done.iter().find(|op| matches!(op, Op::Signal(_))) {
                self.signal = Some(milestone);
            }
            rest = later;
        }
        Ok(())
    }

    fn launch(&mut self, launch: &Launch) -> Result<()> {
        let probe = self.signal.map(|_| self.queue.probe()).transpose()?;
        self.queue.launch(launch)?;
        self.has_launched = true;
        if let Some((milestone, probe)) = self.signal.zip(probe) {
            // SAFETY: the milestone is withdrawn before the queue has another batch, or is dropped.
            unsafe { marks::publish(milestone, probe) };
        }
        Ok(())
    }

    /// Returns when the batch is complete.
    ///
    /// # Safety
    /// The batch's ranges are still valid.
    pub unsafe fn finish(&mut self) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { self.ring.drain(&mut self.queue)? };
        self.take_signal().into_iter().for_each(Milestone::reach);
        Ok(())
    }

    fn take_signal(&mut self) -> Option<Milestone> {
        self.signal.take().inspect(|&milestone| marks::withdraw(milestone))
    }

    /// A kernel must not run twice, so once it has started, no error invites another try.
    #[cold]
    pub fn explain(&self, error: DeviceError) -> DeviceError {
        match error {
            DeviceError::OutOfMemory if self.has_launched => DeviceError::Failed(
                "out of memory while its results were being fetched\nMap less at once.".into(),
            ),
            error => error,
        }
    }

    /// Carries out a batch to its end, by the GPU's clock.
    ///
    /// # Safety
    /// As for [`crate::Device::run`].
    pub unsafe fn run_measured(&mut self, batch: &Batch) -> Result<Measured> {
        self.queue.mark(Marker::Start)?;
        // SAFETY: passed on from the caller.
        unsafe {
            self.start(batch)?;
            self.queue.mark(Marker::Stop)?;
            self.finish()?;
        }
        let grid = [batch.launch.teams, batch.launch.threads]
            .map(|sizes| sizes.into_iter().fold(1, u32::saturating_mul));
        Ok(Measured { busy: Some(self.queue.elapsed()?), grid })
    }

    /// The next transfer of the sorted operations, starting with the one at `first`.
    fn span(&self, first: usize, route: Route, unset: &[Range<DeviceAddress>]) -> Span {
        let mut device = self.merged[first].0.clone();
        let limit = self
            .queue
            .allocation(device.start)
            .map_or(0, |allocation| allocation.end)
            .min(device.start + LARGEST_MERGED);
        let mut next = first + 1;
        while let Some((part, _)) = self.merged.get(next) {
            let is_spare =
                |gap: Range<u64>| unset.iter().any(|unset| unset.start <= gap.start && gap.end <= unset.end);
            let may_cross =
                part.start == device.end || route == Route::DeviceToHost || is_spare(device.end..part.start);
            // Overlapping operations must stay together, to keep their order.
            if part.start >= device.end && !(part.end <= limit && part.start - device.end <= GAP && may_cross)
            {
                break;
            }
            device.end = device.end.max(part.end);
            next += 1;
        }
        Span { device, parts: first..next }
    }

    unsafe fn merge(&mut self, route: Route, ops: &[Op], unset: &[Range<DeviceAddress>]) -> Result<()> {
        self.merged.clear();
        self.merged.extend(ops.iter().enumerate().filter_map(|(index, op)| Some((small(op)?.1, index))));
        self.merged.sort_unstable_by_key(|(device, _)| device.start);
        let mut first = 0;
        while first < self.merged.len() {
            let Span { device, parts } = self.span(first, route, unset);
            first = parts.end;
            let bytes = (device.end - device.start) as usize;
            // SAFETY: each part lies within the span's staging memory, and the caller vouches for its host side.
            unsafe {
                let staged = self.ring.reserve(&mut self.queue, bytes, bytes)?;
                self.merged[parts.clone()].sort_unstable_by_key(|&(_, index)| index);
                for (part, index) in &self.merged[parts] {
                    let place = (staged + (part.start - device.start) as usize) as *mut u8;
                    match ops[*index] {
                        Op::Write { value, .. } => place.cast::<u64>().write_unaligned(value),
                        Op::Copy { route: Route::HostToDevice, from, bytes, .. } => {
                            place.copy_from_nonoverlapping(from as _, bytes)
                        }
                        Op::Copy { to, bytes, .. } => {
                            self.ring.deliver(to, place as usize, Shape::contiguous(bytes))
                        }
                        _ => unreachable!("only these are small"),
                    }
                }
                let (to, from) = if route == Route::HostToDevice {
                    (device.start, staged as u64)
                } else {
                    (staged as u64, device.start)
                };
                self.queue.copy(route, to, from, bytes)?;
            }
        }
        Ok(())
    }

    unsafe fn copy(&mut self, route: Route, to: u64, from: u64, bytes: usize) -> Result<()> {
        let host = if route == Route::HostToDevice { from } else { to } as usize;
        if route == Route::DeviceToDevice || self.queue.is_pinned(host..host + bytes) {
            return self.queue.copy(route, to, from, bytes);
        }
        let piece = bytes.div_ceil(4).clamp(SMALLEST_PIECE, ring::LARGEST_HALF);
        for at in (0..bytes).step_by(piece) {
            let shape = Shape::contiguous(piece.min(bytes - at));
            // SAFETY: passed on from the caller.
            unsafe { self.stage(route, to + at as u64, from + at as u64, &shape, bytes / 2)? };
        }
        Ok(())
    }

    unsafe fn copy_strided(&mut self, route: Route, to: u64, from: u64, shape: &Shape) -> Result<()> {
        if route == Route::DeviceToDevice {
            return self.copy_rows(route, to, from, shape);
        }
        // SAFETY: each piece is part of what the caller vouches for.
        shape.try_for_each_piece(ring::LARGEST_HALF, &mut |to_offset, from_offset, piece| unsafe {
            self.stage(route, to + to_offset as u64, from + from_offset as u64, piece, shape.bytes() / 2)
        })
    }

    /// Moves one piece through the staging memory, whose halves should have `wanted` bytes.
    unsafe fn stage(&mut self, route: Route, to: u64, from: u64, shape: &Shape, wanted: usize) -> Result<()> {
        let (gather, scatter) = shape.through_buffer();
        // SAFETY: the staging memory holds the piece, and the caller vouches for its host side.
        unsafe {
            let staged = self.ring.reserve(&mut self.queue, shape.bytes(), wanted)?;
            if route == Route::HostToDevice {
                gather.copy_on_host(staged as _, from as _);
                self.copy_rows(route, to, staged as u64, &scatter)
            } else {
                self.ring.deliver(to, staged, scatter);
                self.copy_rows(route, staged as u64, from, &gather)
            }
        }
    }

    fn copy_rows(&mut self, route: Route, to: u64, from: u64, shape: &Shape) -> Result<()> {
        let (width, pitches) = (shape.run(), shape.run()..=LARGEST_PITCH);
        let rows = shape
            .dimensions()
            .first()
            .filter(|rows| pitches.contains(&rows.to_stride) && pitches.contains(&rows.from_stride));
        let mut outcome = Ok(());
        shape.for_each(rows.is_some().into(), |to_offset, from_offset| {
            let (to, from) = (to + to_offset as u64, from + from_offset as u64);
            if outcome.is_ok() {
                outcome = match rows {
                    Some(&rows) => self.queue.copy_rows(route, to, from, Rows { width, rows }),
                    None => self.queue.copy(route, to, from, width),
                };
            }
        });
        outcome
    }
}

impl<Q: Queue> Drop for Lane<Q> {
    fn drop(&mut self) {
        self.take_signal();
        // A batch that has failed may have left work in flight. Only a lost GPU cannot wait for it.
        let _ = self.queue.synchronize();
        self.ring.release(&mut self.queue);
    }
}
