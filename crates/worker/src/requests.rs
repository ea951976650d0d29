//! What a worker does for each request.

use std::io;
use std::sync::Arc;

use outboard_device::{Device, Load, Measured, Result};
use serde::Serialize;

use crate::Transport;
use crate::batches;
use crate::crew::Job;
use crate::device::is_staged;
use crate::protocol::{self, Call, Descriptions, Header, Request, Step, UNANSWERED, VERSION, damaged};

/// Answers what a tool's own two halves have to say to each other. No other request is taken meanwhile.
pub type Extension = dyn Fn(&[u8]) -> Result<Vec<u8>> + Send + Sync;

/// The part of a request that may take long, and that later requests need not wait for.
pub(crate) struct Task {
    pub job: Job,
    pub is_alone: bool,
}

/// Receives one request, and does all of it that must be done before the next.
///
/// # Safety
/// As for [`crate::serve`].
pub(crate) unsafe fn take(
    transport: &Arc<dyn Transport>,
    devices: &[Arc<dyn Device>],
    extension: &Extension,
    message: &mut Vec<u8>,
) -> io::Result<Option<Task>> {
    transport.receive(message)?;
    let (Header { number, request, is_alone }, payload) =
        protocol::open(message).map_err(io::Error::other)?;
    let reply = Reply { transport: Arc::clone(transport), number };
    match request {
        Request::Version => reply.send(Ok(VERSION)),
        Request::Describe => {
            let describe = |device: &Arc<dyn Device>| (device.info().kind.into(), device.info().clone());
            reply.send(Ok(devices.iter().map(describe).collect::<Descriptions>()));
        }
        Request::Extension => reply.send_with(extension(payload).map(|answer| ((), answer))),
        Request::Device(index, call) => match devices.get(index) {
            Some(device) => {
                // SAFETY: passed on from the caller.
                return Ok(unsafe { answer(device, call, payload, reply) }.map(|job| Task { job, is_alone }));
            }
            None => reply.send::<()>(Err(damaged("it names no device"))),
        },
    }
    Ok(None)
}

#[derive(Clone)]
struct Reply {
    transport: Arc<dyn Transport>,
    number: u64,
}

impl Reply {
    fn send<T: Serialize>(self, outcome: Result<T>) {
        self.send_with(outcome.map(|value| (value, Vec::new())));
    }

    /// If the program has gone, the next `receive` says so.
    fn send_with<T: Serialize>(self, outcome: Result<(T, Vec<u8>)>) {
        let (outcome, payload) = match outcome {
            Ok((value, payload)) => (Ok(value), payload),
            Err(error) => (Err(error), Vec::new()),
        };
        if self.number != UNANSWERED {
            let _ = self.transport.send(&protocol::seal(payload, &(self.number, outcome)));
        }
    }
}

/// # Safety
/// As for [`crate::serve`].
unsafe fn answer(device: &Arc<dyn Device>, call: Call, payload: &[u8], reply: Reply) -> Option<Job> {
    // SAFETY: passed on from the caller.
    unsafe {
        match call {
            Call::Suitability(target) => reply.send(Ok(device.suitability(&target))),
            Call::Load { key, device_number } => {
                reply.send(device.load(Load { key, bytes: payload.into(), device_number }))
            }
            Call::RunPhase(module, phase) => reply.send(device.run_phase(module, phase)),
            Call::Variables(module, names) => {
                reply.send(device.variables(module, &names.iter().map(|name| &**name).collect::<Vec<_>>()))
            }
            Call::Kernel(module, name) => reply.send(device.kernel(module, &name)),
            Call::ResidentTeams { kernel, threads, shared_bytes } => {
                reply.send(device.resident_teams(kernel, threads, shared_bytes))
            }
            Call::Allocate(kind, bytes) => reply.send(device.allocate(kind, bytes)),
            Call::AllocateAt(range) => reply.send(device.allocate_at(range)),
            Call::FreeAt(range) => device.free_at(range),
            Call::Unload(module) => device.unload(module),
            Call::Free(kind, address, bytes) => device.free(kind, address, bytes),
            Call::Discard(kind, address, bytes) => device.discard(kind, address, bytes),
            Call::Trim => device.trim(),
            Call::Run { steps, is_measured } => {
                let started = batches::results(&steps).and_then(|results| {
                    let run =
                        Run { device: Arc::clone(device), is_measured, results, total: Measured::default() };
                    run.start(steps, payload, reply.clone())
                });
                return started.map_err(|error| reply.send::<Measured>(Err(error))).ok().flatten();
            }
            Call::Stream(stream) => {
                let device = is_staged(device.info()).then(|| Arc::clone(device));
                return Some(Box::new(move || {
                    let network = reply.transport.network().ok_or_else(|| damaged("it needs a network"));
                    let outcome = network.and_then(|network| stream.run(network, device.as_deref()));
                    Box::new(|| reply.send(outcome))
                }));
            }
        }
    }
    None
}

/// One message's steps, under way.
struct Run {
    device: Arc<dyn Device>,
    is_measured: bool,
    results: Vec<u8>,
    total: Measured,
}

impl Run {
    /// Takes the steps before a launch now, and leaves the rest as a job. It replies unless it fails.
    unsafe fn start(mut self, mut steps: Vec<Step>, payload: &[u8], reply: Reply) -> Result<Option<Job>> {
        let launch = steps.iter().position(|step| matches!(step, Step::Launch(_)));
        let rest = steps.split_off(launch.unwrap_or(steps.len()));
        // SAFETY: passed on from the caller.
        unsafe { self.take(steps, payload)? };
        if rest.is_empty() {
            reply.send_with(Ok((self.total, self.results)));
            return Ok(None);
        }
        let reads_payload =
            |step: &Step| matches!(step, Step::Copy { route: outboard_device::Route::HostToDevice, .. });
        let payload = if rest.iter().any(reads_payload) { payload.to_vec() } else { Vec::new() };
        Ok(Some(Box::new(move || {
            // SAFETY: passed on from the caller.
            let outcome = unsafe { self.take(rest, &payload) }.map(|()| (self.total, self.results));
            Box::new(move || reply.send_with(outcome))
        })))
    }

    unsafe fn take(&mut self, steps: Vec<Step>, payload: &[u8]) -> Result<()> {
        let batch = batches::rebuild(steps, payload, &mut self.results)?;
        // SAFETY: the host's side of each copy lies in a payload, and the caller vouches for the rest.
        unsafe {
            match self.is_measured {
                _ if batch.ops.is_empty() => Ok(()),
                true => {
                    self.device.run_measured(&batch).map(|part| batches::accumulate(&mut self.total, part))
                }
                false => self.device.run(&batch),
            }
        }
    }
}
