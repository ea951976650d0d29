//! A transport between two processes on one machine.
//!
//! A program may have a `send`, a `recv` or a `poll` of its own, so the C library's are not called by name.

use std::io::{self, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::{Transport, make_room};

/// Up to this much goes out in one write, so the reader wakes once.
const JOINED: usize = 32 << 10;
/// Waking a process takes longer than most answers, so a reader keeps looking for this long.
const PATIENCE: Duration = Duration::from_micros(50);
/// Where that is in vain, as when both ends share a core, it is tried ever more rarely, down to this.
const RAREST: u32 = 256;

pub struct Socket {
    stream: UnixStream,
    /// What has yet to be written. Only its holder writes.
    unsent: Mutex<Vec<u8>>,
    reader: Mutex<BufReader<End>>,
}

struct End {
    socket: RawFd,
    /// How many reads sleep at once after a look in vain, and how many of those are left.
    pause: u32,
    sleeps: u32,
}

fn counted(outcome: libc::c_long) -> io::Result<usize> {
    usize::try_from(outcome).map_err(|_| io::Error::last_os_error())
}

impl End {
    fn of(stream: &UnixStream) -> Self {
        Self { socket: stream.as_raw_fd(), pause: 0, sleeps: 0 }
    }

    /// A sleeping `recv` would also be woken each time that the other end reads.
    fn is_readable(&self, milliseconds: i64) -> bool {
        let mut wanted = libc::pollfd { fd: self.socket, events: libc::POLLIN, revents: 0 };
        // SAFETY: the call fills in the one record.
        unsafe { libc::syscall(libc::SYS_poll, &raw mut wanted, 1usize, milliseconds) > 0 }
    }

    fn becomes_readable(&mut self) -> bool {
        if self.sleeps > 0 {
            self.sleeps -= 1;
            return false;
        }
        let (start, mut has_waited) = (Instant::now(), false);
        while !self.is_readable(0) {
            if start.elapsed() > PATIENCE {
                self.pause = (2 * self.pause + 1).min(RAREST);
                self.sleeps = self.pause;
                return false;
            }
            has_waited = true;
        }
        self.pause >>= u32::from(has_waited);
        true
    }
}

impl Read for End {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        _ = self.becomes_readable() || self.is_readable(-1);
        // SAFETY: the call writes no more than the bytes.
        counted(unsafe { libc::syscall(libc::SYS_read, self.socket, bytes.as_mut_ptr(), bytes.len()) })
    }
}

impl Write for End {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (start, flags) = (bytes.as_ptr(), libc::MSG_NOSIGNAL);
        // SAFETY: the call reads the bytes, and is given no address.
        counted(unsafe {
            libc::syscall(libc::SYS_sendto, self.socket, start, bytes.len(), flags, 0usize, 0usize)
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Socket {
    pub fn new(stream: UnixStream) -> Self {
        let reader = Mutex::new(BufReader::with_capacity(JOINED, End::of(&stream)));
        Self { stream, unsent: Mutex::default(), reader }
    }

    fn write(&self, unsent: &mut Vec<u8>, rest: &[u8]) -> io::Result<()> {
        let mut end = End::of(&self.stream);
        let sent = end.write_all(unsent).and_then(|()| end.write_all(rest));
        unsent.clear();
        sent.inspect_err(|_| _ = self.stream.shutdown(Shutdown::Both))
    }

    fn add(&self, message: &[u8], is_urgent: bool) -> io::Result<()> {
        let (first, rest) = message.split_at(message.len().min(JOINED));
        let unsent = &mut *self.unsent.lock().unwrap();
        unsent.extend(message.len().to_le_bytes());
        unsent.extend(first);
        if is_urgent || unsent.len() > JOINED { self.write(unsent, rest) } else { Ok(()) }
    }
}

impl Transport for Socket {
    fn send(&self, message: &[u8]) -> io::Result<()> {
        self.add(message, true)
    }

    fn send_later(&self, message: &[u8]) -> io::Result<()> {
        self.add(message, false)
    }

    fn flush(&self) -> io::Result<()> {
        self.write(&mut self.unsent.lock().unwrap(), &[])
    }

    fn receive(&self, message: &mut Vec<u8>) -> io::Result<()> {
        let mut reader = self.reader.lock().unwrap();
        let mut length = [0; size_of::<usize>()];
        reader.read_exact(&mut length)?;
        make_room(message, usize::from_le_bytes(length))?;
        reader.read_exact(message)
    }

    fn await_message(&self, gives_up: &dyn Fn() -> bool) -> bool {
        loop {
            let is_last_look = gives_up();
            let has_come = self.reader.try_lock().is_ok_and(|reader| !reader.buffer().is_empty())
                || End::of(&self.stream).is_readable((!is_last_look).into());
            if has_come || is_last_look {
                return has_come;
            }
        }
    }
}
