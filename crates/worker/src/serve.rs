//! The worker's end of a transport, with no change of thread between a request and its reply.
//!
//! Waking a thread takes as long as a round trip. So the thread that receives a launch runs it, unless
//! the program has been sending several requests at once and they have not all been brief. If the kernel
//! turns out to be long, a deputy takes the requests that come meanwhile.

use std::io;
use std::sync::atomic::{
    AtomicBool, AtomicU32, AtomicU64,
    Ordering::{Relaxed, SeqCst},
};
use std::sync::{Arc, Mutex};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use outboard_device::Device;

use crate::Transport;
use crate::crew::{Crew, Job, KERNEL_STACK};
use crate::requests::{Extension, Task, take};

const TICK: Duration = Duration::from_millis(1);
/// After this many ticks without a job, the deputy sleeps until the next.
const TICKS_AWAKE: u32 = 100;
/// After so many jobs that were this brief, the next is expected to be.
const BRIEF: Duration = Duration::from_micros(20);
const BRIEF_STREAK: u32 = 16;

struct Desk {
    transport: Arc<dyn Transport>,
    devices: Vec<Arc<dyn Device>>,
    extension: Box<Extension>,
    crew: Crew,
    /// The message buffer. Whoever holds it takes the next request.
    turn: Mutex<Vec<u8>>,
    /// Odd while the first thread is in a job.
    progress: AtomicU64,
    brief_jobs: Arc<AtomicU32>,
    deputy: Thread,
    is_deputy_asleep: AtomicBool,
    end: Mutex<Option<io::Error>>,
}

/// Carries out requests until the program has gone. Kernels may still be running then, though none on the
/// calling thread.
///
/// # Safety
/// The program at the other end keeps the promises that a caller of [`Device`] makes.
pub unsafe fn serve(
    transport: Arc<dyn Transport>,
    devices: Vec<Arc<dyn Device>>,
    extension: Box<Extension>,
) -> io::Result<()> {
    let desk = Arc::new(Desk {
        transport,
        devices,
        extension,
        crew: Crew::new(KERNEL_STACK),
        turn: Mutex::default(),
        progress: AtomicU64::new(0),
        brief_jobs: Arc::default(),
        deputy: thread::current(),
        is_deputy_asleep: AtomicBool::new(false),
        end: Mutex::default(),
    });
    let shared = Arc::clone(&desk);
    thread::Builder::new().stack_size(KERNEL_STACK).spawn(move || {
        let Err(end) = shared.work();
        *shared.end.lock().unwrap() = Some(end);
        shared.deputy.unpark();
    })?;
    let Err(end) = desk.stand_by();
    let has_gone = matches!(end.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset);
    if has_gone { Ok(()) } else { Err(end) }
}

impl Desk {
    fn take(&self, message: &mut Vec<u8>) -> io::Result<Option<Task>> {
        // SAFETY: the caller of `serve` vouches for the program.
        let task = unsafe { take(&self.transport, &self.devices, &*self.extension, message) }?;
        Ok(task.map(|task| if task.is_alone { task } else { self.timed(task.job) }))
    }

    /// A brief job is as good as alone.
    fn timed(&self, job: Job) -> Task {
        let streak = Arc::clone(&self.brief_jobs);
        let is_alone = streak.load(Relaxed) >= BRIEF_STREAK;
        let job = Box::new(move || {
            // Until it has ended, it counts as long.
            let (start, so_far) = (Instant::now(), streak.swap(0, Relaxed));
            let last_step = job();
            if start.elapsed() < BRIEF {
                streak.fetch_add(so_far.min(BRIEF_STREAK) + 1, Relaxed);
            }
            last_step
        });
        Task { job, is_alone }
    }

    fn work(&self) -> io::Result<std::convert::Infallible> {
        loop {
            let Some(task) = self.take(&mut self.turn.lock().unwrap())? else { continue };
            if !task.is_alone {
                self.crew.start(task.job)?;
                continue;
            }
            self.progress.fetch_add(1, SeqCst);
            if self.is_deputy_asleep.load(SeqCst) {
                self.deputy.unpark();
            }
            (task.job)()();
            self.progress.fetch_add(1, SeqCst);
        }
    }

    fn stand_by(&self) -> io::Result<std::convert::Infallible> {
        let (mut seen, mut idle_ticks) = (0, 0);
        loop {
            if let Some(end) = self.end.lock().unwrap().take() {
                return Err(end);
            }
            let now = self.progress.load(SeqCst);
            if std::mem::replace(&mut seen, now) != now {
                idle_ticks = 0;
            } else if now % 2 == 1 {
                self.stand_in(now)?;
            } else {
                idle_ticks += 1;
            }
            self.is_deputy_asleep.store(idle_ticks > TICKS_AWAKE, SeqCst);
            if idle_ticks > TICKS_AWAKE && self.progress.load(SeqCst) == now {
                thread::park();
            } else {
                thread::park_timeout(TICK);
            }
        }
    }

    /// Looks once, so as to leave the kernel its cores. One request is a sign that more will come.
    fn stand_in(&self, job: u64) -> io::Result<()> {
        let mut expects_more = false;
        while self.transport.await_message(&|| !expects_more || self.progress.load(SeqCst) != job) {
            let Ok(mut message) = self.turn.try_lock() else { break };
            if self.transport.await_message(&|| true) {
                self.take(&mut message)?.map(|task| self.crew.start(task.job)).transpose()?;
                expects_more = true;
            }
        }
        Ok(())
    }
}
