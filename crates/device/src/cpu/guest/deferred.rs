//! Runs `nowait` kernels that use OpenMP on threads of their own.
//!
//! libomp runs deferred target tasks on its helper threads. While it hands out a task it reads a
//! helper's team without a lock, and crashes or hangs if that helper is inside a parallel region. So a
//! kernel may stay on a helper only if it can run [solo](super::solo), or has been seen not to call libomp.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Mutex, RwLock};
use std::thread::{self, JoinHandle};

use outboard_libomp::OWN_LOCATION;

use super::{grid, region, solo};
use crate::Launch;
use crate::cpu::machine;

/// libomp's helpers, which spin while any deferred task is waiting for its turn.
const SPINNING_THREADS: u32 = 8;
const TRIPS_WORTH_FREE_CORES: u64 = 1 << 16;
/// A shorter loop loses more at its barriers, to members that wait for a core, than it gains.
const TRIPS_WORTH_BUSY_CORES: u64 = 1 << 22;

/// Whether each kernel seen so far has ever called libomp.
static CALLS_LIBOMP: RwLock<BTreeMap<u64, bool>> = RwLock::new(BTreeMap::new());
static IDLE: Mutex<Vec<Runner>> = Mutex::new(Vec::new());
static RUNNING: AtomicU32 = AtomicU32::new(0);

struct Job {
    /// The address of a [`Launch`].
    launch: usize,
    /// How many threads it gets unless it asks.
    threads: u32,
    /// The deferred task's, which is where a `thread_limit` clause leaves its value.
    thread_limit: i32,
}

struct Runner {
    jobs: Sender<Job>,
    /// Whether the kernel called libomp, and its grid.
    outcomes: Receiver<(bool, [u32; 2])>,
    thread: JoinHandle<()>,
    /// A forked child inherits the record but not the thread.
    process: u32,
}

impl Runner {
    fn start() -> std::io::Result<Self> {
        let ((jobs, to_run), (ran, outcomes)) = (mpsc::channel(), mpsc::channel());
        let omp = region::libomp();
        let thread = thread::Builder::new().stack_size((omp.kmp_get_stacksize_s)()).spawn(move || {
            let most = (omp.omp_get_max_threads)();
            for Job { launch, threads, thread_limit } in to_run {
                (omp.__kmpc_set_thread_limit)(&OWN_LOCATION, region::thread(omp), thread_limit);
                (omp.omp_set_num_threads)(most.min(threads as i32));
                // SAFETY: the sender vouches for the launch, and keeps it until it has the outcome.
                let run = || unsafe { region::run(&*(launch as *const Launch)) };
                let _ = ran.send(if grid::is_asked_for() { grid::measure(run) } else { (run(), [1; 2]) });
            }
        })?;
        machine::unbind(&thread);
        Ok(Self { jobs, outcomes, thread, process: std::process::id() })
    }

    fn run(self, launch: &Launch, threads: u32) -> bool {
        RUNNING.fetch_add(1, Relaxed);
        let thread_limit = (region::libomp().omp_get_thread_limit)();
        let sent = self.jobs.send(Job { launch: std::ptr::from_ref(launch) as usize, threads, thread_limit });
        let (called, seen) =
            sent.ok().and_then(|()| self.outcomes.recv().ok()).expect("a runner ends only when dismissed");
        grid::note(seen);
        RUNNING.fetch_sub(1, Relaxed);
        IDLE.lock().unwrap().push(self);
        called
    }
}

fn team_size(trips: u64) -> u32 {
    let cores = match trips {
        ..TRIPS_WORTH_FREE_CORES => return 1,
        TRIPS_WORTH_FREE_CORES..TRIPS_WORTH_BUSY_CORES => machine::cores().saturating_sub(SPINNING_THREADS),
        _ => machine::cores(),
    };
    (cores / (RUNNING.load(Relaxed) + 1)).max(1)
}

fn idle_runner() -> Option<Runner> {
    let mut idle = IDLE.lock().unwrap();
    if idle.last()?.process != std::process::id() {
        std::mem::forget(std::mem::take(&mut *idle));
    }
    idle.pop()
}

/// # Safety
/// As for [`region::run`].
#[inline(never)]
pub unsafe fn run(launch: &Launch) {
    let threads = team_size(launch.trip_count);
    if threads == 1 && solo::suits(launch) {
        // SAFETY: passed on from the caller.
        return unsafe { solo::run(launch) };
    }
    let known = CALLS_LIBOMP.read().unwrap().get(&launch.kernel.handle.0).copied();
    let runner = (known != Some(false)).then(|| idle_runner().or_else(|| Runner::start().ok())).flatten();
    let called = match runner {
        Some(runner) => runner.run(launch, threads),
        // SAFETY: passed on from the caller.
        None => unsafe { region::run(launch) },
    };
    if known.is_none_or(|known| called && !known) {
        *CALLS_LIBOMP.write().unwrap().entry(launch.kernel.handle.0).or_default() |= called;
    }
}

/// Forgets all kernels and ends the idle threads, which libomp would not survive a hard pause with.
pub fn reset() {
    CALLS_LIBOMP.write().unwrap().clear();
    while let Some(Runner { jobs, thread, .. }) = idle_runner() {
        drop(jobs);
        let _ = thread.join();
    }
}
