//! Threads for the jobs that may take long.

use std::io;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};

/// A kernel on a CPU runs on this stack, and HPC programs often raise the limit on their own.
pub const KERNEL_STACK: usize = 256 << 20;

/// Gives its last step, which is taken when the thread already counts as idle.
pub type Job = Box<dyn FnOnce() -> Box<dyn FnOnce()> + Send>;

/// A busy thread holds the only way to reach it, so it ends with the crew.
struct Shift {
    job: Job,
    thread: Sender<Shift>,
}

/// The thread that was last busy gets the next job. libomp keeps a team for each thread that starts one.
pub struct Crew {
    idle: Arc<Mutex<Vec<Sender<Shift>>>>,
    stack_bytes: usize,
}

impl Crew {
    pub fn new(stack_bytes: usize) -> Self {
        Self { idle: Arc::default(), stack_bytes }
    }

    pub fn start(&self, job: Job) -> io::Result<()> {
        let idle = self.idle.lock().unwrap().pop();
        let thread = idle.map_or_else(|| self.hire(), Ok)?;
        thread
            .clone()
            .send(Shift { job, thread })
            .map_err(|_| io::Error::other("a thread of the worker has ended"))
    }

    fn hire(&self) -> io::Result<Sender<Shift>> {
        let ((sender, shifts), idle) = (mpsc::channel::<Shift>(), Arc::downgrade(&self.idle));
        std::thread::Builder::new().stack_size(self.stack_bytes).spawn(move || {
            for Shift { job, thread } in shifts {
                let last_step = job();
                idle.upgrade().inspect(|idle| idle.lock().unwrap().push(thread));
                last_step();
            }
        })?;
        Ok(sender)
    }
}
