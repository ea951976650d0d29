//! Transports that break at one message.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use outboard_worker::{Channel, Network, Socket, Transport};

use crate::Fuse;

/// The program's end, and the worker's.
type Ends = (Box<dyn Transport>, Arc<dyn Transport>);

/// A socket whose process is killed halfway through a message.
pub struct Cut {
    socket: Socket,
    stream: UnixStream,
    fuse: Arc<Fuse>,
    sending: Mutex<()>,
}

impl Cut {
    pub fn pair(fuse: &Arc<Fuse>) -> Ends {
        let end = |stream: UnixStream| {
            let socket = Socket::new(stream.try_clone().unwrap());
            Self { socket, stream, fuse: Arc::clone(fuse), sending: Mutex::default() }
        };
        let (near, far) = UnixStream::pair().unwrap();
        (Box::new(end(near)), Arc::new(end(far)))
    }
}

impl Transport for Cut {
    fn send(&self, message: &[u8]) -> io::Result<()> {
        let _turn = self.sending.lock().unwrap();
        if !self.fuse.blows() {
            return self.socket.send(message);
        }
        (&self.stream).write_all(&[&message.len().to_le_bytes(), &message[..message.len() / 2]].concat())?;
        self.stream.shutdown(Shutdown::Both)
    }

    fn receive(&self, message: &mut Vec<u8>) -> io::Result<()> {
        self.socket.receive(message)
    }

    fn await_message(&self, gives_up: &dyn Fn() -> bool) -> bool {
        self.socket.await_message(gives_up)
    }
}

/// The sender, the receiver, and a piece's tag.
type Envelope = (u32, u32, Option<u32>);

/// A network that goes down as a whole, as an MPI job does.
pub struct Hub {
    /// `None` once it is down.
    queues: Mutex<Option<BTreeMap<Envelope, VecDeque<Vec<u8>>>>>,
    changed: Condvar,
    fuse: Arc<Fuse>,
}

impl Hub {
    pub fn links(workers: u32, fuse: &Arc<Fuse>) -> Vec<Ends> {
        let queues = Mutex::new(Some(BTreeMap::new()));
        let hub = Arc::new(Self { queues, changed: Condvar::new(), fuse: Arc::clone(fuse) });
        let link = |own, other| Link { hub: Arc::clone(&hub), own, other };
        (1..=workers).map(|worker| (Box::new(link(0, worker)) as _, Arc::new(link(worker, 0)) as _)).collect()
    }

    fn go_down(&self) {
        *self.queues.lock().unwrap() = None;
        self.changed.notify_all();
    }

    fn put(&self, envelope: Envelope, bytes: &[u8]) -> io::Result<()> {
        if self.fuse.blows() {
            self.go_down();
        }
        let mut queues = self.queues.lock().unwrap();
        queues
            .as_mut()
            .ok_or(io::ErrorKind::BrokenPipe)?
            .entry(envelope)
            .or_default()
            .push_back(bytes.into());
        self.changed.notify_all();
        Ok(())
    }

    fn get(&self, envelope: Envelope) -> io::Result<Vec<u8>> {
        let mut queues = self.queues.lock().unwrap();
        loop {
            match queues
                .as_mut()
                .ok_or(io::ErrorKind::UnexpectedEof)?
                .entry(envelope)
                .or_default()
                .pop_front()
            {
                Some(bytes) => return Ok(bytes),
                None => queues = self.changed.wait(queues).unwrap(),
            }
        }
    }
}

struct Link {
    hub: Arc<Hub>,
    own: u32,
    other: u32,
}

impl Drop for Link {
    fn drop(&mut self) {
        self.hub.go_down();
    }
}

impl Transport for Link {
    fn send(&self, message: &[u8]) -> io::Result<()> {
        self.hub.put((self.own, self.other, None), message)
    }

    fn receive(&self, message: &mut Vec<u8>) -> io::Result<()> {
        self.hub.get((self.other, self.own, None)).map(|bytes| *message = bytes)
    }

    fn await_message(&self, gives_up: &dyn Fn() -> bool) -> bool {
        let mut queues = self.hub.queues.lock().unwrap();
        loop {
            let Some(up) = &mut *queues else { return true };
            let has_message = !up.entry((self.other, self.own, None)).or_default().is_empty();
            if has_message || gives_up() {
                return has_message;
            }
            queues = self.hub.changed.wait_timeout(queues, Duration::from_millis(1)).unwrap().0;
        }
    }

    fn network(&self) -> Option<&dyn Network> {
        Some(self)
    }
}

impl Network for Link {
    fn members(&self) -> [u32; 2] {
        [self.own, self.other]
    }

    unsafe fn send_piece(&self, to: Channel, memory: *const u8, bytes: usize) -> io::Result<()> {
        // SAFETY: passed on from the caller.
        self.hub
            .put((self.own, to.member, Some(to.tag)), unsafe { std::slice::from_raw_parts(memory, bytes) })
    }

    unsafe fn receive_piece(&self, from: Channel, memory: *mut u8, bytes: usize) -> io::Result<()> {
        let piece = self.hub.get((from.member, self.own, Some(from.tag)))?;
        assert_eq!(piece.len(), bytes);
        // SAFETY: passed on from the caller.
        unsafe { memory.copy_from(piece.as_ptr(), bytes) };
        Ok(())
    }
}
