//! Large copies, which travel beside the messages and straight between the two memories.

use std::sync::{Mutex, mpsc};

use outboard_device::{Batch, Device, Result, Route, Shape};
use serde::{Deserialize, Serialize};

use crate::protocol::Layout;
use crate::{Channel, Network};

/// A shorter copy goes in its batch's message: copying it twice more is quicker than a round trip.
pub const SHORTEST: usize = 256 << 10;
/// Other threads cannot use the network while it takes a piece.
const DIRECT_PIECE: usize = 16 << 20;
/// Two of these stay in a cache, and the first is soon on its way.
const STAGED_PIECE: usize = 1 << 20;

/// One end's part in a copy. Both ends cut the same shape into the same pieces.
#[derive(Debug, Serialize, Deserialize)]
pub struct Stream {
    channel: Channel,
    is_source: bool,
    address: u64,
    layout: Layout,
    piece: usize,
}

/// One side of a copy.
#[derive(Clone, Copy)]
pub struct End {
    pub member: u32,
    pub address: u64,
    /// Whether its process cannot reach the memory by itself.
    pub is_staged: bool,
}

/// Tells one copy's pieces from those of all others that are under way.
pub struct Tag(u32);

/// How many tags there have been, and those that are free.
static TAGS: Mutex<(u32, Vec<u32>)> = Mutex::new((0, Vec::new()));

impl Tag {
    pub fn take() -> Self {
        let (count, free) = &mut *TAGS.lock().unwrap();
        Self(free.pop().unwrap_or_else(|| std::mem::replace(count, *count + 1)))
    }
}

impl Drop for Tag {
    fn drop(&mut self) {
        TAGS.lock().unwrap().1.push(self.0);
    }
}

impl Stream {
    /// The destination's part, and the source's.
    pub fn pair(Tag(tag): &Tag, to: End, from: End, shape: &Shape) -> [Self; 2] {
        let is_staged = to.is_staged || from.is_staged || !shape.dimensions().is_empty();
        [(to, from, false), (from, to, true)].map(|(own, other, is_source)| Self {
            channel: Channel { member: other.member, tag: *tag },
            is_source,
            address: own.address,
            layout: Layout::of(shape),
            piece: if is_staged { STAGED_PIECE } else { DIRECT_PIECE },
        })
    }

    /// Moves every piece even if the device fails, since the other end would wait for ever.
    ///
    /// # Safety
    /// The address is valid over its side of the shape, on the device or without one in this process.
    pub unsafe fn run(&self, network: &dyn Network, device: Option<&dyn Device>) -> Result<()> {
        let (shape, mut pieces) = (self.layout.shape()?, Vec::new());
        let own_half = |shape: &Shape| {
            let (gather, scatter) = shape.through_buffer();
            let half = if self.is_source { gather } else { scatter };
            Shape::new(half.run(), half.dimensions().iter().copied()).expect("no larger than the whole")
        };
        shape.try_for_each_piece(self.piece.max(1), &mut |to, from, piece| {
            pieces.push((self.address + if self.is_source { from } else { to } as u64, own_half(piece)));
            Result::Ok(())
        })?;
        // SAFETY: it is given only memory that holds the piece.
        let exchange = |(_, shape): &Piece, memory: *mut u8| unsafe {
            if self.is_source {
                network.send_piece(self.channel, memory, shape.bytes());
            } else {
                network.receive_piece(self.channel, memory, shape.bytes());
            }
        };
        if device.is_none() && own_half(&shape).dimensions().is_empty() {
            pieces.iter().for_each(|piece| exchange(piece, piece.0 as _));
            return Ok(());
        }
        let mut outcome = Ok(());
        let copy = |piece: &Piece, buffer: *mut u8| {
            if outcome.is_ok() {
                // SAFETY: the buffer holds the piece, and the caller vouches for the other side.
                outcome = unsafe { self.copy(device, piece, buffer) };
            }
        };
        if self.is_source {
            overlap(&pieces, copy, exchange)
        } else {
            overlap(&pieces, exchange, copy)
        }
        outcome
    }

    unsafe fn copy(&self, device: Option<&dyn Device>, (own, shape): &Piece, buffer: *mut u8) -> Result<()> {
        let (route, to, from) = match self.is_source {
            true => (Route::DeviceToHost, buffer as u64, *own),
            false => (Route::HostToDevice, *own, buffer as u64),
        };
        let Some(device) = device else {
            // SAFETY: passed on from the caller.
            unsafe { shape.copy_on_host(to as _, from as _) };
            return Ok(());
        };
        let mut batch = Batch::default();
        batch.strided_copy(route, to, from, shape.clone());
        // SAFETY: passed on from the caller.
        unsafe { device.run(&batch) }
    }
}

/// Where it is on this side, and how it goes to or from a packed buffer.
type Piece = (u64, Shape);

/// Passes the pieces through two buffers, so that one is filled while the other is drained.
fn overlap(
    pieces: &[Piece],
    mut fill: impl FnMut(&Piece, *mut u8) + Send,
    mut drain: impl FnMut(&Piece, *mut u8),
) {
    let room = pieces.iter().map(|(_, shape)| shape.bytes()).max().unwrap_or(0);
    let mut first = Vec::<u8>::with_capacity(room);
    if let [only] = pieces {
        fill(only, first.as_mut_ptr());
        return drain(only, first.as_mut_ptr());
    }
    let ((emptied, empty), (filled, full)) = (mpsc::channel(), mpsc::channel());
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let buffers = [first, Vec::with_capacity(room)].into_iter().chain(empty);
            for (piece, mut buffer) in pieces.iter().zip(buffers) {
                fill(piece, buffer.as_mut_ptr());
                let _ = filled.send(buffer);
            }
        });
        for (piece, mut buffer) in pieces.iter().zip(full) {
            drain(piece, buffer.as_mut_ptr());
            let _ = emptied.send(buffer);
        }
    });
}
