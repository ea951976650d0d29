//! What carries the messages.

use std::io;

use serde::{Deserialize, Serialize};

use crate::protocol::{LONGEST_MESSAGE, damaged};

/// Delivers whole messages, in the order in which the calls of `send` returned. If a `send` fails, so does
/// `receive` at both ends, so that neither waits for what was lost.
pub trait Transport: Send + Sync {
    /// Threads may call it at once, and while another is in `receive`.
    fn send(&self, message: &[u8]) -> io::Result<()>;

    /// As `send`, but the message may wait for the next `send` or `flush`.
    fn send_later(&self, message: &[u8]) -> io::Result<()> {
        self.send(message)
    }

    fn flush(&self) -> io::Result<()> {
        Ok(())
    }

    /// Waits for the next message, and puts it in place of the buffer's contents. One thread calls it at
    /// a time. The error is `UnexpectedEof` once the other side has gone.
    fn receive(&self, message: &mut Vec<u8>) -> io::Result<()>;

    /// Waits until `receive` would not, and gives true, unless it is told to give up first.
    fn await_message(&self, gives_up: &dyn Fn() -> bool) -> bool;

    fn network(&self) -> Option<&dyn Network> {
        None
    }
}

/// What a transport has more if it is one of many that join a program and its workers.
pub trait Network: Send + Sync {
    /// The numbers of this end and of the other among the network's members.
    fn members(&self) -> [u32; 2];

    /// Meets one `receive_piece` of the same length and tag, in order. A failure ends all members.
    ///
    /// # Safety
    /// The memory is readable.
    unsafe fn send_piece(&self, to: Channel, memory: *const u8, bytes: usize) -> io::Result<()>;

    /// # Safety
    /// The memory is writable.
    unsafe fn receive_piece(&self, from: Channel, memory: *mut u8, bytes: usize) -> io::Result<()>;
}

/// A way to any member of a network, beside the messages.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Channel {
    pub member: u32,
    pub tag: u32,
}

/// Sizes a buffer for a message whose length the other end has announced.
pub fn make_room(message: &mut Vec<u8>, bytes: usize) -> io::Result<()> {
    if bytes > LONGEST_MESSAGE {
        return Err(io::Error::other(damaged(format_args!("it claims to have {bytes} bytes"))));
    }
    message.resize(bytes, 0);
    Ok(())
}
