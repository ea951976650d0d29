//! Turns a batch into messages, and a message's steps back into a batch.

use std::mem::take;

use outboard_device::{Batch, Measured, Milestone, Op, Result, Route, Shape};

use crate::Connection;
use crate::protocol::{Call, Layout, PIECE, Request, Step, damaged};

/// Carries out a batch on one of a worker's devices.
///
/// # Safety
/// Every range in the batch is valid.
pub unsafe fn send(
    connection: &Connection,
    device: usize,
    batch: &Batch,
    is_measured: bool,
) -> Result<Measured> {
    let mut sender =
        Sender { connection, device, is_measured, next: Pending::default(), total: Measured::default() };
    for op in &batch.ops {
        // SAFETY: passed on from the caller.
        unsafe { sender.add(batch, op)? };
    }
    // SAFETY: passed on from the caller.
    unsafe { sender.flush() }.map(|()| sender.total)
}

struct Sender<'a> {
    connection: &'a Connection,
    device: usize,
    is_measured: bool,
    next: Pending,
    total: Measured,
}

/// The message that is being made.
#[derive(Default)]
struct Pending {
    steps: Vec<Step>,
    payload: Vec<u8>,
    /// Where the reply's payload goes on the host, in order.
    results: Vec<(u64, Shape)>,
    result_bytes: usize,
    has_launch: bool,
    /// Reached on sending: the worker does all that comes before a launch before it takes another request.
    milestones: Vec<Milestone>,
}

impl Sender<'_> {
    unsafe fn add(&mut self, batch: &Batch, op: &Op) -> Result<()> {
        let step = match *op {
            Op::Copy { route, to, from, bytes } => {
                // SAFETY: the caller vouches for the batch.
                return unsafe { self.copy(route, to, from, &Shape::contiguous(bytes)) };
            }
            // SAFETY: as above.
            Op::StridedCopy { route, to, from, shape } => {
                return unsafe { self.copy(route, to, from, &batch.shapes[shape]) };
            }
            Op::Signal(milestone) => {
                if self.next.has_launch || !self.next.results.is_empty() {
                    // SAFETY: as above.
                    unsafe { self.flush()? };
                }
                self.next.milestones.push(milestone);
                return Ok(());
            }
            Op::Fill { to, value, bytes } => Step::Fill { to, value, bytes },
            Op::Write { to, value } => Step::Write { to, value },
            Op::Launch => {
                self.next.has_launch = true;
                Step::Launch(batch.launch.clone())
            }
        };
        self.next.steps.push(step);
        Ok(())
    }

    unsafe fn copy(&mut self, route: Route, to: u64, from: u64, shape: &Shape) -> Result<()> {
        if route == Route::DeviceToDevice {
            self.next.steps.push(Step::Copy { route, to, from, layout: Layout::of(shape) });
            return Ok(());
        }
        shape.try_for_each_piece(PIECE, &mut |to_offset, from_offset, piece| {
            let (to, from, bytes) = (to + to_offset as u64, from + from_offset as u64, piece.bytes());
            let is_inward = route == Route::HostToDevice;
            let used = if is_inward { self.next.payload.len() } else { self.next.result_bytes };
            // A copy in may read what an earlier copy out is to write.
            if used + bytes > PIECE || (is_inward && !self.next.results.is_empty()) {
                // SAFETY: the caller vouches for the batch.
                unsafe { self.flush()? };
            }
            let (next, (gather, scatter)) = (&mut self.next, piece.through_buffer());
            next.steps.push(if is_inward {
                let start = next.payload.len();
                // With room for a short header, so that adding one moves nothing.
                next.payload.reserve(bytes + 256);
                // SAFETY: the source is the batch's, and the copy fills the room that was reserved.
                unsafe {
                    gather.copy_on_host(next.payload.as_mut_ptr().add(start), from as _);
                    next.payload.set_len(start + bytes);
                }
                Step::Copy { route, to, from: start as u64, layout: Layout::of(&scatter) }
            } else {
                let start = next.result_bytes;
                next.result_bytes += bytes;
                next.results.push((to, scatter));
                Step::Copy { route, to: start as u64, from, layout: Layout::of(&gather) }
            });
            Ok(())
        })
    }

    unsafe fn flush(&mut self) -> Result<()> {
        let Pending { steps, payload, results, result_bytes, milestones, .. } = take(&mut self.next);
        let request = (!steps.is_empty())
            .then_some(Request::Device(self.device, Call::Run { steps, is_measured: self.is_measured }));
        let number = request.map(|request| self.connection.start(request, payload)).transpose()?;
        milestones.into_iter().for_each(Milestone::reach);
        let Some(number) = number else { return Ok(()) };
        let (measured, reply) = self.connection.finish(number)?;
        accumulate(&mut self.total, measured);
        if reply.len() != result_bytes {
            return Err(damaged("a reply has the wrong length"));
        }
        let mut at = 0;
        for (to, shape) in results {
            // SAFETY: the destination is the batch's, and the reply holds the bytes of every result.
            unsafe { shape.copy_on_host(to as _, reply[at..].as_ptr()) };
            at += shape.bytes();
        }
        Ok(())
    }
}

pub fn accumulate(total: &mut Measured, part: Measured) {
    total.busy = part.busy.map(|busy| busy + total.busy.unwrap_or_default()).or(total.busy);
    total.grid = total.grid.max(part.grid);
}

/// Room for all that the steps copy out.
pub fn results(steps: &[Step]) -> Result<Vec<u8>> {
    let mut bytes: usize = 0;
    for step in steps {
        if let Step::Copy { route: Route::DeviceToHost, layout, .. } = step {
            bytes = bytes.saturating_add(layout.shape()?.bytes());
        }
    }
    if bytes > PIECE { Err(damaged("it asks for too much")) } else { Ok(vec![0; bytes]) }
}

/// The batch points into the two payloads.
pub fn rebuild(steps: Vec<Step>, payload: &[u8], results: &mut [u8]) -> Result<Batch> {
    let place = |start: *const u8, length: usize, offset: u64, extent: usize| {
        let fits = (offset as usize).checked_add(extent).is_some_and(|end| end <= length);
        if fits { Ok(start as u64 + offset) } else { Err(damaged("a copy lies outside its payload")) }
    };
    let mut batch = Batch::default();
    for step in steps {
        match step {
            Step::Copy { route, mut to, mut from, layout } => {
                let shape = layout.shape()?;
                match route {
                    Route::HostToDevice => {
                        from = place(payload.as_ptr(), payload.len(), from, shape.from_extent())?
                    }
                    Route::DeviceToHost => {
                        to = place(results.as_mut_ptr(), results.len(), to, shape.to_extent())?
                    }
                    Route::DeviceToDevice => {}
                }
                batch.strided_copy(route, to, from, shape);
            }
            Step::Fill { to, value, bytes } => batch.ops.push(Op::Fill { to, value, bytes }),
            Step::Write { to, value } => batch.ops.push(Op::Write { to, value }),
            Step::Launch(launch) => {
                batch.launch = launch;
                batch.ops.push(Op::Launch);
            }
        }
    }
    Ok(batch)
}
