//! A ring of packets, and the processor that reads it.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex};
use std::task::Poll;

use outboard_device::hsa::api::*;
use outboard_gpusim::scheduler::Class;

use crate::dispatch;
use crate::driver::{Driver, new_handle};
use crate::error::{Code, Error, Result, require};
use crate::flow::{Condition, Operation, Outcome, Signal};
use crate::settings::{HARNESS, abort_if};
use crate::topology::Gpu;

const INVALID: u32 = 1;

#[repr(C, align(64))]
struct Slot([AtomicU32; 16]);

impl Slot {
    fn read(&self) -> [u32; 16] {
        self.0.each_ref().map(|word| word.load(Acquire))
    }
}

#[derive(Default)]
struct Processor {
    /// The packets before the first are on their way, and the doorbell has announced those before the second.
    seen: u64,
    announced: u64,
    /// Reaches 0 when the next packet may be read.
    gate: Option<Arc<Signal>>,
    /// One for each packet that may be incomplete.
    unfinished: Vec<Arc<Signal>>,
    /// Whether a kernel's writes have not been released to the whole system.
    is_dirty: bool,
}

pub struct PacketQueue {
    pub descriptor: Box<Queue>,
    pub gpu: &'static Gpu,
    pub write: AtomicU64,
    pub read: AtomicU64,
    pub is_timed: AtomicBool,
    slots: Vec<Slot>,
    processor: Mutex<Processor>,
    on_error: Option<(QueueCallback, usize)>,
    is_stopped: AtomicBool,
}

fn bits(header: u16, at: i32, width: u32) -> i32 {
    i32::from(header) >> at & ((1 << width) - 1)
}

impl PacketQueue {
    pub fn new(gpu: &'static Gpu, kind: u32, size: u32, on_error: Option<(QueueCallback, usize)>) -> Self {
        let slots: Vec<Slot> = (0..size).map(|_| Slot([INVALID; 16].map(AtomicU32::new))).collect();
        let (base_address, doorbell_signal, id) = (slots.as_ptr() as u64, new_handle(), new_handle());
        let descriptor =
            Box::new(Queue { kind, features: 1, base_address, doorbell_signal, size, reserved1: 0, id });
        let (write, read, is_timed, processor, is_stopped) = Default::default();
        Self { descriptor, gpu, write, read, is_timed, slots, processor, on_error, is_stopped }
    }

    pub fn address(&self) -> u64 {
        &raw const *self.descriptor as u64
    }

    fn slot(&self, index: u64) -> &Slot {
        &self.slots[index as usize % self.slots.len()]
    }

    pub fn is_full(&self) -> bool {
        self.write.load(SeqCst).saturating_sub(self.read.load(SeqCst)) > self.slots.len() as u64
    }

    pub fn is_stopped(&self, driver: &Driver) -> bool {
        self.is_stopped.load(SeqCst) || driver.is_stopped.load(SeqCst)
    }

    pub fn is_idle(&self) -> bool {
        self.processor.lock().unwrap().unfinished.iter().all(|signal| signal.value() == 0)
    }

    /// Stops the queue for good, and tells its maker.
    pub fn fail(&self, driver: &Driver, Error(code, reason): Error) -> Outcome {
        HARNESS.complain(format_args!(
            "a queue of GPU {} stops: {}",
            self.gpu.number,
            reason.unwrap_or_default()
        ));
        driver.faults.fetch_add(1, Relaxed);
        if !self.is_stopped.swap(true, SeqCst) {
            let Some((callback, data)) = self.on_error else {
                HARNESS.abort(format_args!("the queue has no callback"))
            };
            // SAFETY: the callback was given with this data.
            unsafe { callback(code as Status, self.address() as _, data as _) };
        }
        Outcome::Halted
    }

    /// The doorbell is given the index of a packet that is ready.
    pub fn ring(self: &Arc<Self>, driver: &'static Driver, index: u64) {
        let processor = &mut *self.processor.lock().unwrap();
        abort_if!(
            index >= self.write.load(SeqCst),
            "the doorbell names packet {index}, which is not reserved"
        );
        abort_if!(
            index >= self.read.load(SeqCst) + self.slots.len() as u64,
            "packet {index} was written to a full queue"
        );
        let is_written = |index| self.slot(index).0[0].load(Acquire) & 0xff != INVALID;
        abort_if!(
            index >= processor.seen && !is_written(index),
            "the doorbell names packet {index}, which has no header"
        );
        processor.announced = processor.announced.max(index + 1);
        // Another producer may still be writing an earlier packet. It will ring too.
        while processor.seen < processor.announced && is_written(processor.seen) {
            self.accept(driver, processor);
            processor.seen += 1;
        }
    }

    /// Makes two operations of the next packet: one reads it from the ring, and the other carries it out.
    fn accept(self: &Arc<Self>, driver: &'static Driver, processor: &mut Processor) {
        let (index, words) = (processor.seen, self.slot(processor.seen).read());
        let (header, queue) = (words[0] as u16, Arc::clone(self));
        let (taken, done) = (Signal::new(1), Signal::new(1));
        processor.unfinished.retain(|signal| signal.value() != 0);
        let earlier = processor.unfinished.iter().filter(|_| bits(header, HSA_PACKET_HEADER_BARRIER, 1) == 1);
        let after = processor
            .gate
            .iter()
            .chain(earlier)
            .map(|signal| (Arc::clone(signal), Condition::ZERO))
            .collect();
        let (body, mut refusal) = match self.interpret(driver, words, &mut processor.is_dirty) {
            Ok(body) => (Some(body), None),
            Err(error) => (None, Some(error)),
        };
        let take = move || {
            if queue.is_stopped(driver) {
                return Poll::Ready(Outcome::Halted);
            }
            abort_if!(
                queue.slot(index).read() != words,
                "packet {index} changed after its doorbell, before it was read"
            );
            queue.slot(index).0[0].store(INVALID, Release);
            queue.read.store(index + 1, SeqCst);
            Poll::Ready(refusal.take().map_or(Outcome::Done, |error| queue.fail(driver, error)))
        };
        let completes = vec![Arc::clone(&taken)];
        driver.flow.add(Operation {
            class: Class::Other,
            after,
            completes,
            is_timed: false,
            work: Box::new(take),
        });
        // Later packets wait for a barrier to end, but only for a kernel to start.
        let is_kernel = body.as_ref().is_some_and(|body| body.class == Class::Kernel);
        processor.gate = Some(Arc::clone(if is_kernel { &taken } else { &done }));
        processor.unfinished.push(Arc::clone(&done));
        if let Some(mut body) = body {
            body.after.push((taken, Condition::ZERO));
            body.completes.push(done);
            driver.flow.add(body);
        }
    }

    fn interpret(
        self: &Arc<Self>,
        driver: &'static Driver,
        words: [u32; 16],
        is_dirty: &mut bool,
    ) -> Result<Operation> {
        // SAFETY: both kinds of packet are all numbers.
        let (barrier, packet) = unsafe {
            (
                std::mem::transmute::<[u32; 16], Barrier>(words),
                std::mem::transmute::<[u32; 16], Dispatch>(words),
            )
        };
        let [acquire, release] =
            [HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE, HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE]
                .map(|at| bits(packet.header, at, 2));
        require!(
            packet.header >> 13 == 0 && acquire != 3 && release != 3 && packet.reserved2 == 0,
            InvalidPacket,
            "reserved bits are set"
        );
        let signals = |handles: &[Handle]| -> Result<Vec<_>> {
            handles.iter().filter(|&&handle| handle != 0).map(|&handle| driver.signals.get(handle)).collect()
        };
        let (class, after, work): (_, _, Box<dyn FnMut() -> _ + Send>) = match bits(packet.header, 0, 8) {
            HSA_PACKET_TYPE_KERNEL_DISPATCH => {
                let rule =
                    "a kernel sees its arguments, and what was copied, only if it acquires at system scope";
                require!(acquire == HSA_FENCE_SCOPE_SYSTEM, InvalidPacket, "{rule}");
                *is_dirty = true;
                (Class::Kernel, Vec::new(), Box::new(dispatch::prepare(driver, Arc::clone(self), packet)?))
            }
            HSA_PACKET_TYPE_BARRIER_AND => {
                require!(
                    barrier.reserved0 == 0 && barrier.reserved1 == 0,
                    InvalidPacket,
                    "reserved bits are set"
                );
                (Class::Other, signals(&barrier.dep_signal)?, Box::new(|| Poll::Ready(Outcome::Done)))
            }
            kind => return Err(Code::InvalidPacket.because(format!("packets of type {kind} are not known"))),
        };
        *is_dirty &= release != HSA_FENCE_SCOPE_SYSTEM;
        let completes = signals(&[packet.completion_signal])?;
        let rule = "a kernel's writes must be released at system scope before a signal tells of them";
        require!(completes.is_empty() || !*is_dirty, InvalidPacket, "{rule}");
        let after = after.into_iter().map(|signal| (signal, Condition::ZERO)).collect();
        Ok(Operation { class, after, completes, is_timed: self.is_timed.load(SeqCst), work })
    }
}
