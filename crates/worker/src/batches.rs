//! Turns a batch into messages, and a message's steps back into a batch.

use std::mem::take;

use outboard_device::{Batch, Measured, Milestone, Op, Result, Route, Shape};

use crate::Network;
use crate::device::Site;
use crate::protocol::{Call, Layout, PIECE, Step, USUAL_HEADER, damaged};
use crate::stream::{self, End, Stream, Tag};

/// Carries out a batch on one of a worker's devices. Its copies between devices read from `source`.
///
/// # Safety
/// Every range in the batch is valid.
pub unsafe fn send(site: &Site, source: &Site, batch: &Batch, is_measured: bool) -> Result<Measured> {
    let mut sender =
        Sender { site, source, is_measured, next: Pending::default(), total: Measured::default() };
    for op in &batch.ops {
        // SAFETY: passed on from the caller.
        unsafe { sender.add(batch, op)? };
    }
    // SAFETY: passed on from the caller.
    unsafe { sender.flush() }.map(|()| sender.total)
}

struct Sender<'a> {
    site: &'a Site,
    source: &'a Site,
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
            Op::StridedCopy { route, to, from, shape } => {
                // SAFETY: as above.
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
        let is_streamed = match route {
            Route::DeviceToDevice => !self.site.is_connected_to(self.source),
            _ => shape.bytes() >= stream::SHORTEST,
        };
        if let Some(network) = self.site.connection.network().filter(|_| is_streamed) {
            // SAFETY: the caller vouches for the batch.
            return unsafe { self.flush().and_then(|()| self.stream(network, route, to, from, shape)) };
        }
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
                next.payload.reserve(bytes + USUAL_HEADER);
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

    unsafe fn stream(
        &self,
        network: &dyn Network,
        route: Route,
        to: u64,
        from: u64,
        shape: &Shape,
    ) -> Result<()> {
        let sites = match route {
            Route::HostToDevice => [Some(self.site), None],
            Route::DeviceToHost => [None, Some(self.site)],
            Route::DeviceToDevice => [Some(self.site), Some(self.source)],
        };
        let end = |site: Option<&Site>, address| End {
            member: site
                .and_then(|site| site.connection.network())
                .map_or(network.members()[0], |own| own.members()[1]),
            address,
            is_staged: site.is_some_and(|site| site.is_staged),
        };
        let (tag, mut own, mut started) = (Tag::take(), None, Vec::new());
        for (stream, site) in
            Stream::pair(&tag, end(sites[0], to), end(sites[1], from), shape).into_iter().zip(sites)
        {
            match site {
                Some(site) => started.push((site, site.start(Call::Stream(stream), Vec::new())?)),
                None => own = Some(stream),
            }
        }
        // SAFETY: passed on from the caller.
        let outcome = own.map_or(Ok(()), |stream| unsafe { stream.run(network, None) });
        let finish = |(site, number): (&Site, u64)| site.connection.finish(number).map(|((), _)| ());
        started.into_iter().map(finish).fold(outcome, Result::and)
    }

    unsafe fn flush(&mut self) -> Result<()> {
        let Pending { steps, payload, results, result_bytes, milestones, .. } = take(&mut self.next);
        let call = (!steps.is_empty()).then_some(Call::Run { steps, is_measured: self.is_measured });
        let number = call.map(|call| self.site.start(call, payload)).transpose()?;
        milestones.into_iter().for_each(Milestone::reach);
        let Some(number) = number else { return Ok(()) };
        let (measured, reply) = self.site.connection.finish(number)?;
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
    total.busy = part.busy.map(|busy| busy.saturating_add(total.busy.unwrap_or_default())).or(total.busy);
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
    if bytes > PIECE { Err(damaged("it asks for too much")) } else { Ok(zeroes(bytes)) }
}

fn zeroes(bytes: usize) -> Vec<u8> {
    let mut payload = Vec::with_capacity(bytes + USUAL_HEADER);
    payload.resize(bytes, 0);
    payload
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
