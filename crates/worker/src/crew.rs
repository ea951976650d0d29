//! Threads for the jobs that may take long.

use std::io;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};

/// As much as a program's first thread usually has, since a kernel on a CPU runs on this stack.
pub const KERNEL_STACK: usize = 256 << 20;

/// Gives its last step, which is taken when the thread already counts as idle.
pub type Job = Box<dyn FnOnce() -> Box<dyn FnOnce()> + Send>;

/// The thread that was last busy gets the next job. libomp keeps a team for each thread that starts one.
pub struct Crew {
    idle: Arc<Mutex<Vec<Sender<Job>>>>,
    stack_bytes: usize,
}

impl Crew {
    pub fn new(stack_bytes: usize) -> Self {
        Self { idle: Arc::default(), stack_bytes }
    }

    pub fn start(&self, job: Job) -> io::Result<()> {
        let idle = self.idle.lock().unwrap().pop();
        let thread = idle.map_or_else(|| self.hire(), Ok)?;
        thread.send(job).map_err(|_| io::Error::other("a thread of the worker has ended"))
    }

    fn hire(&self) -> io::Result<Sender<Job>> {
        let ((sender, jobs), idle) = (mpsc::channel::<Job>(), Arc::clone(&self.idle));
        let own = sender.clone();
        std::thread::Builder::new().stack_size(self.stack_bytes).spawn(move || {
            for job in jobs {
                let last_step = job();
                idle.lock().unwrap().push(own.clone());
                last_step();
            }
        })?;
        Ok(sender)
    }
}
