//! The program's end of a transport, which matches replies to the threads that wait for them.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::thread::{self, Thread, ThreadId};

use outboard_device::{DeviceError, Result};
use serde::de::DeserializeOwned;

use crate::protocol::{self, Descriptions, Header, Request, UNANSWERED, VERSION, damaged};
use crate::{Network, RemoteDevice, Transport};

/// For this many requests after two were in flight together, more such are expected.
const CROWDED_FOR: u64 = 256;

/// It has no thread of its own: one of those that wait receives for all.
pub struct Connection {
    transport: Box<dyn Transport>,
    inbox: Mutex<Inbox>,
}

#[derive(Default)]
struct Inbox {
    last_number: u64,
    /// A request's number.
    crowded_until: u64,
    /// The requests in flight, each with its reply once that has come.
    replies: BTreeMap<u64, Option<Vec<u8>>>,
    receiver: Option<ThreadId>,
    /// The threads that leave receiving to another, by their requests.
    sleepers: BTreeMap<u64, Thread>,
    /// Once a message is lost, no later one can be trusted.
    loss: Option<DeviceError>,
}

impl Inbox {
    fn file(&mut self, message: Vec<u8>) -> Result<()> {
        let (number, _) = protocol::open::<u64>(&message)?;
        let slot = self.replies.get_mut(&number).filter(|slot| slot.is_none());
        *slot.ok_or_else(|| damaged("it answers no request"))? = Some(message);
        self.sleepers.remove(&number).iter().for_each(Thread::unpark);
        Ok(())
    }
}

pub(crate) fn lost(cause: io::Error) -> DeviceError {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    DeviceError::Failed(match cause.kind() {
        UnexpectedEof | BrokenPipe | ConnectionReset => "its worker process has ended".into(),
        _ => format!("its worker process cannot be reached: {cause}"),
    })
}

impl Connection {
    /// Refuses a worker of another version.
    pub fn open(transport: Box<dyn Transport>) -> Result<Arc<Self>> {
        let connection = Self { transport, inbox: Mutex::default() };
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
        self.tell(Request::Extension, news)
    }

    /// Sends what has been told, which may otherwise wait for the next request. If that fails, so does that.
    pub fn flush(&self) {
        let _ = self.transport.flush();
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

    pub(crate) fn tell(&self, request: Request, payload: Vec<u8>) -> Result<()> {
        self.send(&Header { number: UNANSWERED, request, is_alone: true }, payload)
    }

    fn send(&self, header: &Header, payload: Vec<u8>) -> Result<()> {
        let send = if header.number == UNANSWERED { Transport::send_later } else { Transport::send };
        let sent = send(&*self.transport, &protocol::seal(payload, header));
        sent.map_err(|cause| self.inbox.lock().unwrap().loss.get_or_insert(lost(cause)).clone())
    }

    /// Gives the number to pass to `finish`.
    pub(crate) fn start(&self, request: Request, payload: Vec<u8>) -> Result<u64> {
        let mut inbox = self.inbox.lock().unwrap();
        inbox.loss.clone().map_or(Ok(()), Err)?;
        inbox.last_number += 1;
        let number = inbox.last_number;
        if !inbox.replies.is_empty() {
            inbox.crowded_until = number + CROWDED_FOR;
        }
        inbox.replies.insert(number, None);
        let is_alone = number >= inbox.crowded_until;
        drop(inbox);
        self.send(&Header { number, request, is_alone }, payload).map(|()| number)
    }

    /// Gives the reply's value and its payload.
    pub(crate) fn finish<T: DeserializeOwned>(&self, number: u64) -> Result<(T, Vec<u8>)> {
        let mut message = self.wait(number)?;
        let ((_, outcome), payload) = protocol::open::<(u64, Result<T>)>(&message)?;
        message.truncate(payload.len());
        Ok((outcome?, message))
    }

    fn wait(&self, number: u64) -> Result<Vec<u8>> {
        let (this, mut inbox) = (thread::current(), self.inbox.lock().unwrap());
        if inbox.receiver == Some(this.id()) {
            return Err(DeviceError::Failed(
                "a signal handler uses the device while its thread waits for it".into(),
            ));
        }
        loop {
            let reply = inbox.replies.get_mut(&number).and_then(Option::take);
            if let Some(outcome) = reply.map(Ok).or_else(|| inbox.loss.clone().map(Err)) {
                inbox.replies.remove(&number);
                if inbox.receiver.is_none() {
                    inbox.sleepers.pop_last().iter().for_each(|(_, successor)| successor.unpark());
                }
                return outcome;
            }
            if *inbox.receiver.get_or_insert(this.id()) != this.id() {
                inbox.sleepers.insert(number, this.clone());
                drop(inbox);
                thread::park();
                inbox = self.inbox.lock().unwrap();
                inbox.sleepers.remove(&number);
                continue;
            }
            drop(inbox);
            let mut message = Vec::new();
            let received = self.transport.receive(&mut message).map_err(lost);
            inbox = self.inbox.lock().unwrap();
            inbox.receiver = None;
            if let Err(loss) = received.and_then(|()| inbox.file(message)) {
                inbox.loss.get_or_insert(loss);
            }
        }
    }
}
