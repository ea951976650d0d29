//! The program's end of a transport, which matches replies to the threads that wait for them.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex};

use outboard_device::{DeviceError, Result};
use serde::de::DeserializeOwned;

use crate::protocol::{self, Descriptions, Header, Request, UNANSWERED, VERSION};
use crate::{Network, RemoteDevice, Transport};

/// For this many requests after two were in flight together, more such are expected.
const CROWDED_FOR: u64 = 256;

/// It has no thread of its own: one of those that wait receives for all.
pub struct Connection {
    transport: Box<dyn Transport>,
    next_number: AtomicU64,
    in_flight: AtomicU32,
    /// A request's number.
    crowded_until: AtomicU64,
    inbox: Mutex<Inbox>,
    arrived: Condvar,
}

#[derive(Default)]
struct Inbox {
    replies: BTreeMap<u64, Vec<u8>>,
    is_receiving: bool,
    /// Waking nobody would still be a system call.
    sleepers: usize,
    loss: Option<DeviceError>,
}

fn lost(cause: io::Error) -> DeviceError {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    DeviceError::Failed(match cause.kind() {
        UnexpectedEof | BrokenPipe | ConnectionReset => "its worker process has ended".into(),
        _ => format!("its worker process cannot be reached: {cause}"),
    })
}

impl Connection {
    /// Refuses a worker of another version.
    pub fn open(transport: Box<dyn Transport>) -> Result<Arc<Self>> {
        let (inbox, arrived, in_flight, crowded_until) = Default::default();
        let next_number = AtomicU64::new(UNANSWERED + 1);
        let connection = Self { transport, next_number, in_flight, crowded_until, inbox, arrived };
        match connection.call::<String>(Request::Version, Vec::new())?.0 {
            version if version == VERSION => Ok(Arc::new(connection)),
            version => Err(DeviceError::Failed(format!(
                "the worker is Outboard {version}, and the program runs on {VERSION}"
            ))),
        }
    }

    /// The worker's devices, in its order.
    pub fn devices(self: &Arc<Self>) -> Result<Vec<RemoteDevice>> {
        let (descriptions, _) = self.call::<Descriptions>(Request::Describe, Vec::new())?;
        let device = |(index, (kind, info))| RemoteDevice::new(Arc::clone(self), index, kind, info);
        Ok(descriptions.into_iter().enumerate().map(device).collect())
    }

    /// Hands bytes to the worker's [`crate::Extension`], and waits for its answer.
    pub fn ask_extension(&self, question: Vec<u8>) -> Result<Vec<u8>> {
        self.call(Request::Extension, question).map(|((), answer)| answer)
    }

    /// As `ask_extension`, without waiting. The worker is done with it before it takes a later request.
    pub fn tell_extension(&self, news: Vec<u8>) -> Result<()> {
        self.send(UNANSWERED, Request::Extension, news)
    }

    pub(crate) fn network(&self) -> Option<&dyn Network> {
        self.transport.network()
    }

    pub(crate) fn call<T: DeserializeOwned>(
        &self,
        request: Request,
        payload: Vec<u8>,
    ) -> Result<(T, Vec<u8>)> {
        self.finish(self.start(request, payload)?)
    }

    pub(crate) fn send(&self, number: u64, request: Request, payload: Vec<u8>) -> Result<()> {
        let header = Header { number, request, is_alone: number >= self.crowded_until.load(Relaxed) };
        self.transport.send(&protocol::seal(payload, &header)).map_err(lost)
    }

    /// Gives the number to pass to `finish`.
    pub(crate) fn start(&self, request: Request, payload: Vec<u8>) -> Result<u64> {
        let number = self.next_number.fetch_add(1, Relaxed);
        if self.in_flight.fetch_add(1, Relaxed) > 0 {
            self.crowded_until.store(number + CROWDED_FOR, Relaxed);
        }
        self.send(number, request, payload).map(|()| number)
    }

    /// Gives the reply's value and its payload.
    pub(crate) fn finish<T: DeserializeOwned>(&self, number: u64) -> Result<(T, Vec<u8>)> {
        let mut message = self.wait(number)?;
        self.in_flight.fetch_sub(1, Relaxed);
        let ((_, outcome), payload) = protocol::open::<(u64, Result<T>)>(&message)?;
        message.truncate(payload.len());
        Ok((outcome?, message))
    }

    fn wait(&self, number: u64) -> Result<Vec<u8>> {
        let mut inbox = self.inbox.lock().unwrap();
        loop {
            if let Some(outcome) = inbox.replies.remove(&number).map(Ok).or(inbox.loss.clone().map(Err)) {
                return outcome;
            }
            if std::mem::replace(&mut inbox.is_receiving, true) {
                inbox.sleepers += 1;
                inbox = self.arrived.wait(inbox).unwrap();
                inbox.sleepers -= 1;
                continue;
            }
            drop(inbox);
            let mut message = Vec::new();
            let received = self.transport.receive(&mut message).map_err(lost);
            let owner = received.and_then(|()| Ok(protocol::open::<u64>(&message)?.0));
            inbox = self.inbox.lock().unwrap();
            inbox.is_receiving = false;
            match owner {
                Ok(owner) => drop(inbox.replies.insert(owner, message)),
                Err(loss) => inbox.loss = Some(loss),
            }
            if inbox.sleepers > 0 {
                self.arrived.notify_all();
            }
        }
    }
}
