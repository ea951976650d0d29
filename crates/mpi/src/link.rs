//! The transport to one rank.

use std::ffi::c_int;
use std::io;
use std::sync::Mutex;
use std::time::Duration;

use outboard_worker::{Channel, Network, Transport, make_room};

use crate::Job;
use crate::abi::Handle;
use crate::exchange::{LONGEST_LETTER, Turn};

/// The tags of letters.
const MESSAGE: c_int = 0;
/// It holds the length of a message, which follows in pieces.
const ANNOUNCEMENT: c_int = 1;
const FAREWELL: c_int = 2;

const ANNOUNCED_PIECE: usize = 16 << 20;

/// Large transfers move only while they are polled.
const TRANSFER_PATIENCE: Duration = Duration::from_millis(200);

/// `MPI_Isend` or `MPI_Irecv`.
type Transfer<P> = unsafe extern "C" fn(P, c_int, Handle, c_int, c_int, Handle, &mut Handle) -> c_int;

pub struct Link {
    job: &'static Job,
    rank: u32,
    /// Keeps announced messages in the order of their announcements.
    announcing: Mutex<()>,
}

impl Link {
    pub fn new(job: &'static Job, rank: u32) -> Self {
        Self { job, rank, announcing: Mutex::default() }
    }

    /// The other end's `receive` gives the end of the file.
    pub fn take_leave(&self) -> io::Result<()> {
        self.post(FAREWELL, &[])
    }

    fn post(&self, tag: c_int, bytes: &[u8]) -> io::Result<()> {
        let (mut turn, mpi) = (self.job.turn()?, &self.job.exchange.mpi);
        turn.note_letter();
        // SAFETY: it is a slice.
        unsafe {
            self.transfer(turn, mpi.MPI_Isend, (mpi.world, self.rank, tag), bytes.as_ptr(), bytes.len())
        };
        Ok(())
    }

    /// Sends or receives, by communicator, rank and tag.
    unsafe fn transfer<P>(
        &self,
        turn: Turn,
        start: Transfer<P>,
        (group, rank, tag): (Handle, u32, c_int),
        memory: P,
        bytes: usize,
    ) {
        let (exchange, mut request) = (&self.job.exchange, 0);
        // SAFETY: the turn gives the right to call MPI, and the caller's memory outlasts the request.
        unsafe {
            start(memory, bytes as c_int, exchange.mpi.byte, rank as c_int, tag, group, &mut request);
            drop(exchange.complete(turn, request, TRANSFER_PATIENCE));
        }
    }

    unsafe fn transfer_piece<P>(
        &self,
        start: Transfer<P>,
        channel: Channel,
        memory: P,
        bytes: usize,
    ) -> io::Result<()> {
        // The last tag wraps to MPI's first.
        let envelope = (self.job.pieces, channel.member, channel.tag.wrapping_add(1) as c_int);
        // SAFETY: passed on from the caller.
        unsafe { self.transfer(self.job.turn()?, start, envelope, memory, bytes) };
        Ok(())
    }

    /// For the pieces of announced messages.
    fn own_channel(&self) -> Channel {
        Channel { member: self.rank, tag: u32::MAX }
    }
}

impl Transport for Link {
    fn send(&self, message: &[u8]) -> io::Result<()> {
        if message.len() <= LONGEST_LETTER {
            return self.post(MESSAGE, message);
        }
        let _order = self.announcing.lock().unwrap();
        self.post(ANNOUNCEMENT, &message.len().to_le_bytes())?;
        for piece in message.chunks(ANNOUNCED_PIECE) {
            // SAFETY: it is a slice.
            unsafe { self.send_piece(self.own_channel(), piece.as_ptr(), piece.len())? };
        }
        Ok(())
    }

    fn receive(&self, message: &mut Vec<u8>) -> io::Result<()> {
        let letter = self.job.exchange.letter(self.rank);
        match (letter.tag, letter.bytes.first_chunk()) {
            (MESSAGE, _) => *message = letter.bytes,
            (ANNOUNCEMENT, Some(&length)) => {
                make_room(message, usize::from_le_bytes(length))?;
                for piece in message.chunks_mut(ANNOUNCED_PIECE) {
                    // SAFETY: it is a slice.
                    unsafe { self.receive_piece(self.own_channel(), piece.as_mut_ptr(), piece.len())? };
                }
            }
            _ => return Err(io::ErrorKind::UnexpectedEof.into()),
        }
        Ok(())
    }

    fn await_message(&self, gives_up: &dyn Fn() -> bool) -> bool {
        let (exchange, mut turn) = (&self.job.exchange, self.job.exchange.turn());
        exchange.sort(&mut turn);
        exchange
            .poll(turn, Duration::ZERO, |state| state.has_letter(self.rank) || gives_up())
            .has_letter(self.rank)
    }

    fn network(&self) -> Option<&dyn Network> {
        Some(self)
    }
}

impl Network for Link {
    fn members(&self) -> [u32; 2] {
        [self.job.own().rank, self.rank]
    }

    unsafe fn send_piece(&self, to: Channel, memory: *const u8, bytes: usize) -> io::Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { self.transfer_piece(self.job.exchange.mpi.MPI_Isend, to, memory, bytes) }
    }

    unsafe fn receive_piece(&self, from: Channel, memory: *mut u8, bytes: usize) -> io::Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { self.transfer_piece(self.job.exchange.mpi.MPI_Irecv, from, memory, bytes) }
    }
}
