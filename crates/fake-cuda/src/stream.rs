//! Streams and events, on the simulator's queues.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::task::{Poll, ready};
use std::time::Instant;

use outboard_gpusim::Fault;
use outboard_gpusim::scheduler::{Class, Queue, Ticket, Work};

use crate::context::Context;
use crate::driver::{Driver, Handle};
use crate::error::{Code, Result};
use crate::settings::HARNESS;

const LEGACY: Handle = Handle(1);
const PER_THREAD: Handle = Handle(2);

pub struct Event {
    pub context: Arc<Context>,
    /// `None` until it is first recorded.
    pub captured: Mutex<Option<Ticket>>,
    /// When its stream last got to it, if it keeps time.
    pub reached: Option<Mutex<Option<Instant>>>,
}

impl Event {
    pub fn tickets(&self) -> Vec<Ticket> {
        self.captured.lock().unwrap().into_iter().collect()
    }
}

#[derive(Clone)]
pub struct Stream {
    pub context: Arc<Context>,
    pub queue: Queue,
    /// Whether it takes turns with the legacy stream.
    blocking: bool,
}

impl Stream {
    pub fn new(context: Arc<Context>, queue: Queue, blocking: bool) -> Self {
        context.state().queues.insert(queue, blocking);
        Self { context, queue, blocking }
    }

    /// What the next job must wait for because of the legacy stream's rules.
    fn implicit_dependences(&self, driver: &Driver) -> Vec<Ticket> {
        match self.blocking {
            true if self.queue == self.context.legacy_queue => self.context.tails(driver, true),
            true => driver.scheduler.tail(self.context.legacy_queue).into_iter().collect(),
            false => Vec::new(),
        }
    }

    /// What must be done for the stream to count as idle.
    pub fn outstanding(&self, driver: &Driver) -> Vec<Ticket> {
        match self.queue == self.context.legacy_queue {
            true => self.implicit_dependences(driver),
            false => driver.scheduler.tail(self.queue).into_iter().collect(),
        }
    }

    /// Appends a job that runs even after a fault.
    pub fn append(&self, driver: &Driver, mut after: Vec<Ticket>, class: Class, work: Work) -> Ticket {
        after.extend(self.implicit_dependences(driver));
        let submitted = driver.scheduler.submit(self.queue, &after, class, work);
        let of_kernels =
            submitted.overlaps.iter().find(|&&(_, other)| (class, other) == (Class::Kernel, Class::Kernel));
        if let Some((other, other_class)) = of_kernels.or(submitted.overlaps.first()) {
            driver.tally.overlaps.fetch_add(1, Relaxed);
            driver.tally.kernel_overlaps.fetch_add(of_kernels.is_some().into(), Relaxed);
            let (own, other) = (Handle(self.queue.0), Handle(other.0));
            HARNESS.log(format_args!("# overlap {class:?} stream={own} {other_class:?} stream={other}"));
        }
        submitted.ticket
    }

    /// Appends a job that does nothing but wait for `after`.
    pub fn mark(&self, driver: &Driver, after: Vec<Ticket>) -> Ticket {
        self.append(driver, after, Class::Other, Box::new(|| Poll::Ready(())))
    }

    /// Appends work for the device. A fault sticks to the context, and cancels the rest of its work.
    pub fn submit(
        &self,
        driver: &'static Driver,
        class: Class,
        mut work: impl FnMut() -> Poll<std::result::Result<(), Fault>> + Send + 'static,
    ) -> Result<Ticket> {
        driver.expect_current(&self.context)?;
        let context = self.context.clone();
        let job = move || {
            if context.error().is_none()
                && let Err(fault) = ready!(work())
            {
                let code = Code::from(fault.kind);
                HARNESS.complain(format_args!("{} on device {}: {fault}", code.name(), context.device));
                driver.tally.faults.fetch_add(1, Relaxed);
                context.fail(code);
            }
            Poll::Ready(())
        };
        Ok(self.append(driver, Vec::new(), class, Box::new(job)))
    }
}

impl Driver {
    /// A stream by its handle. The default streams are those of the current context.
    pub fn stream(&self, handle: Handle) -> Result<Stream> {
        if ![Handle::NULL, LEGACY, PER_THREAD].contains(&handle) {
            return self.streams.get(handle).map(Arc::unwrap_or_clone);
        }
        let context = self.current()?;
        let queue = match handle {
            PER_THREAD => *context
                .state()
                .per_thread_queues
                .entry(outboard_gpusim::harness::thread_id())
                .or_insert(Queue(Handle::new().0)),
            _ => context.legacy_queue,
        };
        Ok(Stream::new(context, queue, true))
    }

    pub fn wait(&self, context: &Context, tickets: &[Ticket]) -> Result<()> {
        self.scheduler.wait(tickets);
        context.check_health()
    }

    pub fn query(&self, context: &Context, tickets: &[Ticket]) -> Result<()> {
        let reached = self.scheduler.poll(tickets);
        context.check_health()?;
        if reached { Ok(()) } else { Err(Code::NotReady.into()) }
    }
}
