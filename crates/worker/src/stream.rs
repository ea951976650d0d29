//! Large copies, which travel beside the messages and straight between the two memories.

use std::io;
use std::sync::{Mutex, mpsc};

use outboard_device::{Batch, Device, Result, Route, Shape};
use serde::{Deserialize, Serialize};

use crate::connection::lost;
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
    is_staged: bool,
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
            is_staged,
        })
    }

    /// Moves every piece even if the device fails, since the other end would wait for ever.
    ///
    /// # Safety
    /// The address is valid over its side of the shape, on the device or without one in this process.
    pub unsafe fn run(&self, network: &dyn Network, device: Option<&dyn Device>) -> Result<()> {
        let shape = self.layout.shape()?;
        let own_half = |shape: &Shape| {
            let (gather, scatter) = shape.through_buffer();
            let half = if self.is_source { gather } else { scatter };
            Shape::new(half.run(), half.dimensions().iter().copied()).expect("no larger than the whole")
        };
        let longest = if self.is_staged { STAGED_PIECE } else { DIRECT_PIECE };
        let pieces = |visit: &mut dyn FnMut(&Piece) -> io::Result<()>| {
            shape.try_for_each_piece(longest, &mut |to, from, piece| {
                let offset = if self.is_source { from } else { to };
                visit(&(self.address.wrapping_add(offset as u64), own_half(piece)))
            })
        };
        // SAFETY: it is given only memory that holds the piece.
        let exchange = |(_, shape): &Piece, memory: *mut u8| unsafe {
            if self.is_source {
                network.send_piece(self.channel, memory, shape.bytes())
            } else {
                network.receive_piece(self.channel, memory, shape.bytes())
            }
        };
        if device.is_none() && own_half(&shape).dimensions().is_empty() {
            return pieces(&mut |piece| exchange(piece, piece.0 as _)).map_err(lost);
        }
        let mut outcome = Ok(());
        let copy = |piece: &Piece, buffer: *mut u8| {
            if outcome.is_ok() {
                // SAFETY: the buffer holds the piece, and the caller vouches for the other side.
                outcome = unsafe { self.copy(device, piece, buffer) };
            }
            Ok(())
        };
        let moved = if self.is_source {
            overlap(&pieces, shape.bytes(), longest, copy, exchange)
        } else {
            overlap(&pieces, shape.bytes(), longest, exchange, copy)
        };
        moved.map_err(lost).and(outcome)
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

/// Visits each piece, until a visit fails.
type Pieces<'a> = &'a (dyn Fn(&mut dyn FnMut(&Piece) -> io::Result<()>) -> io::Result<()> + Sync);

/// Passes the pieces through two buffers, so that one is filled while the other is drained.
fn overlap(
    pieces: Pieces,
    bytes: usize,
    longest: usize,
    mut fill: impl FnMut(&Piece, *mut u8) -> io::Result<()> + Send,
    mut drain: impl FnMut(&Piece, *mut u8) -> io::Result<()>,
) -> io::Result<()> {
    // Zeroed, since a buffer is sent even if the device has failed to fill it.
    let buffer = || vec![0u8; bytes.min(longest)];
    let mut two_threads = || {
        let ((emptied, empty), (filled, full)) = (mpsc::channel(), mpsc::channel());
        let fill = &mut fill;
        let filler = move || {
            let mut buffers = [buffer(), buffer()].into_iter().chain(empty);
            pieces(&mut |piece| {
                let mut buffer = buffers.next().ok_or(io::ErrorKind::BrokenPipe)?;
                fill(piece, buffer.as_mut_ptr())?;
                filled.send((piece.clone(), buffer)).map_err(|_| io::ErrorKind::BrokenPipe.into())
            })
        };
        std::thread::scope(|scope| {
            let filler = std::thread::Builder::new().spawn_scoped(scope, filler).ok()?;
            let drained = full.into_iter().try_for_each(|(piece, mut buffer): (Piece, Vec<u8>)| {
                drain(&piece, buffer.as_mut_ptr()).map(|()| _ = emptied.send(buffer))
            });
            drop(emptied);
            Some(drained.and(filler.join().expect("it does not panic")))
        })
    };
    // The other end is waiting, so the copy goes on even if no thread can be had.
    (bytes > longest).then(&mut two_threads).flatten().unwrap_or_else(|| {
        let mut only = buffer();
        pieces(&mut |piece| fill(piece, only.as_mut_ptr()).and_then(|()| drain(piece, only.as_mut_ptr())))
    })
}
