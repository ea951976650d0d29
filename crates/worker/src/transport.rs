//! What carries the messages.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;

use serde::{Deserialize, Serialize};

use crate::protocol::{LONGEST_MESSAGE, damaged};

/// Delivers whole messages, in the order in which the calls of `send` returned. If a `send` fails, so does
/// `receive` at both ends, so that neither waits for what was lost.
pub trait Transport: Send + Sync {
    /// Threads may call it at once, and while another is in `receive`.
    fn send(&self, message: &[u8]) -> io::Result<()>;

    /// Waits for the next message, and puts it in place of the buffer's contents. One thread calls it at
    /// a time. The error is `UnexpectedEof` once the other side has gone.
    fn receive(&self, message: &mut Vec<u8>) -> io::Result<()>;

    fn network(&self) -> Option<&dyn Network> {
        None
    }
}

/// What a transport has more if it is one of many that join a program and its workers.
pub trait Network: Send + Sync {
    /// The numbers of this end and of the other among the network's members.
    fn members(&self) -> [u32; 2];

    /// Waits until `receive` would not, and gives true, unless it is told to give up first.
    fn await_message(&self, gives_up: &dyn Fn() -> bool) -> bool;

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

/// A message up to this size goes out in one write with its length, so the reader wakes once.
const JOINED: usize = 16 << 10;

/// A transport between two processes on one machine.
pub struct Socket {
    writer: Mutex<Sending>,
    reader: Mutex<BufReader<File>>,
}

/// A program may have a `send` or a `recv` of its own, so the C library's are not called by name.
struct Sending(UnixStream);

impl Write for Sending {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (socket, flags) = (self.0.as_raw_fd(), libc::MSG_NOSIGNAL);
        // SAFETY: the call reads the bytes, and is given no address.
        let sent = unsafe {
            libc::syscall(libc::SYS_sendto, socket, bytes.as_ptr(), bytes.len(), flags, 0usize, 0usize)
        };
        usize::try_from(sent).map_err(|_| io::Error::last_os_error())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Socket {
    pub fn new(stream: UnixStream) -> io::Result<Self> {
        let reader = BufReader::new(OwnedFd::from(stream.try_clone()?).into());
        Ok(Self { reader: Mutex::new(reader), writer: Mutex::new(Sending(stream)) })
    }
}

impl Transport for Socket {
    fn send(&self, message: &[u8]) -> io::Result<()> {
        let (first, rest) = message.split_at(message.len().min(JOINED));
        let first = [&message.len().to_le_bytes(), first].concat();
        let mut writer = self.writer.lock().unwrap();
        let sent = writer.write_all(&first).and_then(|()| writer.write_all(rest));
        sent.inspect_err(|_| _ = writer.0.shutdown(Shutdown::Both))
    }

    fn receive(&self, message: &mut Vec<u8>) -> io::Result<()> {
        let mut reader = self.reader.lock().unwrap();
        let mut length = [0; size_of::<usize>()];
        reader.read_exact(&mut length)?;
        make_room(message, usize::from_le_bytes(length))?;
        reader.read_exact(message)
    }
}

/// Sizes a buffer for a message whose length the other end has announced.
pub fn make_room(message: &mut Vec<u8>, bytes: usize) -> io::Result<()> {
    if bytes > LONGEST_MESSAGE {
        return Err(io::Error::other(damaged(format_args!("it claims to have {bytes} bytes"))));
    }
    message.resize(bytes, 0);
    Ok(())
}
