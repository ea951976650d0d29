//! The handles and queues that a program gives to its own HSA code.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use super::api::*;
use super::gpu::Gpu;
use super::queue::{PacketQueue, header};
use super::session::Use;
use super::signal::Signal;
use crate::{Fence, ForeignQueue, Identity, Native, NativeHandle, Result};

pub fn native(gpu: &'static Gpu) -> Native {
    let agent = Some(NativeHandle::Pointer(&raw const gpu.agent.handle as usize, c"hsa_agent_t *"));
    Native {
        runtime: Identity { number: 7, name: c"hsa" },
        vendor: Identity { number: 1, name: c"amd" },
        platform: None,
        device: agent,
        context: agent,
        queue_type: c"hsa_queue_t *",
    }
}

/// Two barriers. The first reports the work before it, and the second waits for the gate.
struct Marks {
    reached: Signal,
    gate: Signal,
    passed: Signal,
    /// The program may fill the queue at any time, so the runtime stays while anything of it is left.
    _use: Use,
}

pub struct ProgramQueue {
    gpu: &'static Gpu,
    queue: PacketQueue,
    /// Oldest first, each until the GPU has passed it.
    marks: Mutex<Vec<Arc<Marks>>>,
    /// Made in advance, so that the queue can be drained at its end whatever is short then.
    last: Arc<Marks>,
}

struct QueueFence(&'static Gpu, Arc<Marks>);

impl Marks {
    fn new(gpu: &'static Gpu) -> Result<Arc<Self>> {
        let (_use, signal) = (Use::begin()?, || Signal::new(gpu));
        Ok(Arc::new(Self { reached: signal()?, gate: signal()?, passed: signal()?, _use }))
    }
}

impl ProgramQueue {
    pub fn new(gpu: &'static Gpu) -> Result<Self> {
        let (last, marks) = (Marks::new(gpu)?, Mutex::default());
        Ok(Self { gpu, queue: PacketQueue::new(gpu, HSA_QUEUE_TYPE_MULTI)?, marks, last })
    }

    fn drain(&self, marks: Arc<Marks>) -> Result<()> {
        self.gpu.wait_for_program(&self.mark(marks, false)?.1.passed)
    }

    fn mark(&self, marks: Arc<Marks>, holds: bool) -> Result<QueueFence> {
        let barrier = |after, done: &Signal| Barrier {
            header: header(HSA_PACKET_TYPE_BARRIER_AND, true),
            dep_signal: [after, 0, 0, 0, 0],
            completion_signal: done.handle,
            ..Barrier::default()
        };
        let barriers =
            [barrier(0, &marks.reached), barrier(if holds { marks.gate.handle } else { 0 }, &marks.passed)];
        let mut kept = self.marks.lock().unwrap();
        let passed = kept.iter().take_while(|marks| marks.passed.value() == 0).count();
        kept.drain(..passed);
        // SAFETY: the signals are kept until the GPU has passed both barriers.
        unsafe { self.queue.push(&barriers.map(Into::into))? };
        kept.push(Arc::clone(&marks));
        Ok(QueueFence(self.gpu, marks))
    }
}

impl Gpu {
    /// While it waits, a fault on this GPU is Outboard's to report.
    fn wait_for_program(&self, signal: &Signal) -> Result<()> {
        self.waiters.fetch_add(1, Relaxed);
        let outcome = signal.wait(|_| self.check(None));
        self.waiters.fetch_sub(1, Relaxed);
        outcome
    }
}

impl ForeignQueue for ProgramQueue {
    fn address(&self) -> usize {
        self.queue.raw as usize
    }

    fn synchronize(&self) -> Result<()> {
        self.drain(Marks::new(self.gpu)?)
    }

    fn fence(&self, holds: bool) -> Result<Box<dyn Fence>> {
        Ok(Box::new(self.mark(Marks::new(self.gpu)?, holds)?))
    }
}

impl Drop for ProgramQueue {
    fn drop(&mut self) {
        if let Err(error) = Use::begin().and_then(|_use| self.drain(Arc::clone(&self.last))) {
            // Work may still be in it.
            self.gpu.lose(error.to_string());
        }
    }
}

impl Fence for QueueFence {
    fn wait(&self) -> Result<()> {
        self.0.wait_for_program(&self.1.reached)
    }
}

impl Drop for QueueFence {
    fn drop(&mut self) {
        self.1.gate.clear();
    }
}
