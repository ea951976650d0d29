//! Puts one device's trace records into the tool's buffers.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};

use super::abi::*;
use super::regions::Maps;
use super::unique_id;

pub type Request = extern "C" fn(device: c_int, buffer: &mut usize, bytes: &mut usize);
pub type Complete = extern "C" fn(device: c_int, buffer: usize, bytes: usize, first: usize, is_owned: c_int);

pub const RECORD_BYTES: usize = size_of::<Record>();

static HAS_STARTED: AtomicBool = AtomicBool::new(false);

/// Whether the tool has ever asked for a trace of any device.
pub fn is_wanted() -> bool {
    HAS_STARTED.load(Relaxed)
}

/// The time for a record.
pub fn now() -> u64 {
    if is_wanted() { outboard_runtime::now() } else { 0 }
}

thread_local! {
    static THREAD: Id = unique_id();
    /// The tool's buffer callbacks run under the lock, so they cannot be let in again.
    static IS_IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

/// A cursor is the address of a record.
struct Buffer {
    start: usize,
    next: usize,
    end: usize,
    /// What its map records point at.
    maps: Vec<Arc<Maps>>,
}

#[derive(Default)]
struct State {
    callbacks: Option<(Request, Complete)>,
    buffer: Option<Buffer>,
}

pub struct Trace {
    device: c_int,
    /// A bit for each kind of record that is wanted.
    kinds: AtomicU64,
    is_running: AtomicBool,
    state: Mutex<State>,
}

impl Trace {
    pub fn new(device: c_int) -> Self {
        Self { device, kinds: 0.into(), is_running: false.into(), state: Mutex::default() }
    }

    fn with_state(&self, work: impl FnOnce(&mut State) -> bool) -> bool {
        if IS_IN_CALLBACK.replace(true) {
            return false;
        }
        let outcome = work(&mut self.state.lock().unwrap());
        IS_IN_CALLBACK.set(false);
        outcome
    }

    /// Turns one kind of record on or off, or with 0 all kinds. False if devices make no such kind.
    pub fn select(&self, kind: u32, is_on: bool) -> bool {
        let bits = match kind {
            0 => TRACED.iter().map(|[plain, extended]| 1 << plain | u64::from(!is_on) << extended).sum(),
            _ if TRACED.as_flattened().contains(&(kind as c_int)) => 1 << kind,
            _ => return false,
        };
        if is_on {
            self.kinds.fetch_or(bits, Relaxed)
        } else {
            self.kinds.fetch_and(!bits, Relaxed)
        };
        true
    }

    pub fn start(&self, callbacks: (Request, Complete)) -> bool {
        self.with_state(|state| {
            self.hand_over(state);
            state.callbacks = Some(callbacks);
            HAS_STARTED.store(true, Relaxed);
            self.is_running.store(true, Relaxed);
            true
        })
    }

    pub fn pause(&self, is_paused: bool) -> bool {
        self.with_state(|state| {
            self.is_running.store(!is_paused && state.callbacks.is_some(), Relaxed);
            state.callbacks.is_some()
        })
    }

    pub fn flush(&self) -> bool {
        self.with_state(|state| {
            self.hand_over(state);
            true
        })
    }

    pub fn stop(&self) -> bool {
        self.with_state(|state| {
            self.hand_over(state);
            self.is_running.store(false, Relaxed);
            state.callbacks = None;
            true
        })
    }

    /// Adds a record, in the extended form if the tool asked for that one.
    pub fn add(&self, forms: [c_int; 2], time: u64, target: Id, maps: Option<&Arc<Maps>>, body: Body) {
        let kinds = if self.is_running.load(Relaxed) { self.kinds.load(Relaxed) } else { 0 };
        let Some(kind) = forms.into_iter().rfind(|kind| kinds & 1 << kind != 0) else { return };
        let record = Record { kind, time, thread: THREAD.with(|id| *id), target, body };
        self.with_state(|state| {
            let Some(buffer) = self.buffer_with_room(state) else { return false };
            // SAFETY: the tool gave this memory, and the place is aligned and has room.
            unsafe { (buffer.next as *mut Record).write(record) };
            buffer.next += RECORD_BYTES;
            buffer.maps.extend(maps.cloned());
            true
        });
    }

    fn buffer_with_room<'a>(&self, state: &'a mut State) -> Option<&'a mut Buffer> {
        let has_room = |state: &State| {
            state.buffer.as_ref().is_some_and(|buffer| buffer.next + RECORD_BYTES <= buffer.end)
        };
        if !has_room(state) {
            self.hand_over(state);
            let (mut start, mut bytes) = (0, 0);
            state.callbacks?.0(self.device, &mut start, &mut bytes);
            let (next, end) = (first_record(start), start.saturating_add(bytes));
            state.buffer = (start != 0 && bytes > 0).then(|| Buffer { start, next, end, maps: Vec::new() });
        }
        // A tool that gives no room gets no records until it starts the trace again.
        if !has_room(state) {
            self.hand_over(state);
            self.is_running.store(false, Relaxed);
            state.callbacks = None;
        }
        state.buffer.as_mut()
    }

    fn hand_over(&self, state: &mut State) {
        if let Some((buffer, (_, complete))) = state.buffer.take().zip(state.callbacks) {
            let first = first_record(buffer.start);
            complete(
                self.device,
                buffer.start,
                if buffer.next == first { 0 } else { buffer.next - buffer.start },
                first,
                1,
            );
        }
    }
}

fn first_record(buffer: usize) -> usize {
    buffer.next_multiple_of(align_of::<Record>())
}
