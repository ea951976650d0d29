//! Keeps other threads off the devices while a launch is recorded, so that the two snapshots differ by
//! that kernel's work alone.
//!
//! Passing the gate takes two plain stores and a load. The thread that closes it pays for the barrier.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, compiler_fence};
use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

/// Kernels may be waiting for each other, so no kernel is waited for longer than this.
pub const PATIENCE: Duration = Duration::from_secs(10);

/// How deep a thread is in calls of devices.
#[derive(Default)]
#[repr(align(64))]
struct Seat(AtomicU32);

struct State {
    seats: Vec<&'static Seat>,
    closers: usize,
    /// When the recorded kernel started, while it runs.
    running_since: Option<Instant>,
    /// Counts the times that a thread lost patience.
    intrusions: u64,
}

static STATE: Mutex<State> =
    Mutex::new(State { seats: Vec::new(), closers: 0, running_since: None, intrusions: 0 });
static CHANGED: Condvar = Condvar::new();
static IS_CLOSED: AtomicBool = AtomicBool::new(false);
static SEATS: AtomicUsize = AtomicUsize::new(0);

thread_local!(static SEAT: Cell<Option<&'static Seat>> = const { Cell::new(None) });

#[inline]
fn seat() -> &'static Seat {
    SEAT.get().unwrap_or_else(new_seat)
}

#[cold]
fn new_seat() -> &'static Seat {
    let seat = Box::leak(Box::default());
    STATE.lock().unwrap().seats.push(seat);
    SEATS.fetch_add(1, Relaxed);
    SEAT.set(Some(seat));
    seat
}

/// Whether only one thread has ever used a device.
#[inline]
pub fn is_private() -> bool {
    SEATS.load(Relaxed) == 1
}

/// A thread's permission to use a device.
pub struct Pass {
    seat: &'static Seat,
    depth: u32,
}

#[inline]
pub fn pass() -> Pass {
    let seat = seat();
    let depth = seat.0.load(Relaxed);
    seat.0.store(depth + 1, Relaxed);
    compiler_fence(SeqCst);
    if IS_CLOSED.load(Acquire) && depth == 0 {
        std::hint::cold_path();
        drop(await_opening(seat));
    }
    Pass { seat, depth }
}

impl Drop for Pass {
    #[inline]
    fn drop(&mut self) {
        self.seat.0.store(self.depth, Release);
    }
}

#[inline(never)]
fn await_opening(seat: &Seat) -> MutexGuard<'static, State> {
    let mut state = STATE.lock().unwrap();
    seat.0.store(0, Release);
    while state.closers > 0 && state.running_since.is_none_or(|since| since.elapsed() < PATIENCE) {
        state = CHANGED.wait_timeout(state, PATIENCE / 100).unwrap().0;
    }
    state.intrusions += u64::from(state.closers > 0);
    seat.0.store(1, Relaxed);
    state
}

/// The gate, while it is closed to all threads but this one.
pub struct Closed {
    /// As they were when this thread had the devices to itself, if it ever did.
    intrusions: Option<u64>,
    _pass: Pass,
}

pub fn close() -> Closed {
    const REGISTER: i32 = 16;
    const BARRIER_ON_ALL_THREADS: i32 = 8;
    let pass = pass();
    let mut state = await_opening(pass.seat);
    state.closers += 1;
    IS_CLOSED.store(true, SeqCst);
    let (seats, intrusions) = (state.seats.clone(), state.intrusions);
    let is_first = state.closers == 1;
    drop(state);
    for command in [REGISTER, BARRIER_ON_ALL_THREADS].into_iter().filter(|_| seats.len() > 1) {
        // SAFETY: the call touches no memory.
        unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) };
    }
    let is_alone = || seats.iter().all(|&seat| std::ptr::eq(seat, pass.seat) || seat.0.load(Acquire) == 0);
    let since = Instant::now();
    while is_first && since.elapsed() < PATIENCE {
        if is_alone() {
            return Closed { intrusions: Some(intrusions), _pass: pass };
        }
        std::thread::sleep(Duration::from_micros(100));
    }
    Closed { intrusions: None, _pass: pass }
}

impl Closed {
    pub fn run_kernel<T>(&self, kernel: impl FnOnce() -> T) -> T {
        STATE.lock().unwrap().running_since.get_or_insert_with(Instant::now);
        let outcome = kernel();
        let mut state = STATE.lock().unwrap();
        if state.closers == 1 {
            state.running_since = None;
        }
        outcome
    }

    pub fn is_alone(&self) -> bool {
        self.intrusions == Some(STATE.lock().unwrap().intrusions)
    }
}

impl Drop for Closed {
    fn drop(&mut self) {
        let mut state = STATE.lock().unwrap();
        state.closers -= 1;
        if state.closers == 0 {
            state.running_since = None;
            IS_CLOSED.store(false, Release);
            CHANGED.notify_all();
        }
    }
}
