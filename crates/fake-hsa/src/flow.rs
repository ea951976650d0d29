//! Signals, and the operations that they hold back.
//!
//! An operation goes to the scheduler once its signals allow it, with a queue to itself: nothing else
//! orders it. A thread that waits for a signal prefers the operations that lead to that signal.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::sync::{Arc, Condvar, Mutex};
use std::task::{Poll, ready};
use std::time::{Duration, Instant};

use outboard_device::hsa::api::Handle;
use outboard_gpusim::scheduler::{Class, Queue, Scheduler, Ticket};

use crate::driver::new_handle;
use crate::settings::{HARNESS, abort_if};

pub struct Signal {
    pub handle: Handle,
    value: AtomicI64,
    /// What last completed it and when, if that was timed.
    pub times: Mutex<Option<(Class, Range<u64>)>>,
}

impl Signal {
    pub fn new(value: i64) -> Arc<Self> {
        Arc::new(Self { handle: new_handle(), value: value.into(), times: Mutex::default() })
    }

    pub fn value(&self) -> i64 {
        self.value.load(SeqCst)
    }
}

/// `hsa_signal_condition_t`, with the value to compare with.
#[derive(Clone, Copy)]
pub struct Condition(pub i32, pub i64);

impl Condition {
    pub const ZERO: Self = Self(0, 0);

    fn holds(self, value: i64) -> bool {
        match self.0 {
            0 => value == self.1,
            1 => value != self.1,
            2 => value < self.1,
            3 => value >= self.1,
            other => HARNESS.abort(format_args!("{other} is not a condition")),
        }
    }
}

pub enum Outcome {
    /// Each of its signals goes down by one.
    Done,
    /// They become negative.
    Failed,
    /// They stay as they are.
    Halted,
}

pub struct Operation {
    pub class: Class,
    pub after: Vec<(Arc<Signal>, Condition)>,
    pub completes: Vec<Arc<Signal>>,
    pub is_timed: bool,
    pub work: Box<dyn FnMut() -> Poll<Outcome> + Send>,
}

#[derive(Default)]
struct State {
    added: u64,
    held: BTreeMap<u64, Operation>,
    scheduled: BTreeMap<u64, Ticket>,
    /// Pairs of a signal and an operation: those that are to complete it, and those that have yet to see it.
    producers: BTreeSet<(Handle, u64)>,
    watchers: BTreeSet<(Handle, u64)>,
}

fn operations(pairs: &BTreeSet<(Handle, u64)>, signal: Handle) -> impl Iterator<Item = u64> {
    pairs.range((signal, 0)..=(signal, u64::MAX)).map(|&(_, operation)| operation)
}

impl State {
    /// The operations that lead to a signal, or `None` if the host has a part in it, so that any might.
    fn leading_to(&self, signal: Handle) -> Option<BTreeSet<u64>> {
        let (mut found, mut signals) = (BTreeSet::new(), vec![signal]);
        while let Some(signal) = signals.pop() {
            operations(&self.producers, signal).next()?;
            for operation in operations(&self.producers, signal).filter(|&operation| found.insert(operation))
            {
                let after = self.held.get(&operation).into_iter().flat_map(|held| &held.after);
                signals.extend(
                    after.filter(|(signal, due)| !due.holds(signal.value())).map(|(signal, _)| signal.handle),
                );
            }
        }
        Some(found)
    }
}

pub struct Flow {
    scheduler: Arc<Scheduler>,
    state: Mutex<State>,
    changed: Condvar,
    changes: AtomicU64,
    has_halted: AtomicBool,
    started: Instant,
    pub kernel_overlaps: AtomicU64,
}

impl Flow {
    pub fn new() -> Self {
        let (state, changed, changes, has_halted, kernel_overlaps) = Default::default();
        let scheduler = Scheduler::new(HARNESS.seed, HARNESS.patience);
        Self { scheduler, state, changed, changes, has_halted, started: Instant::now(), kernel_overlaps }
    }

    /// The system's clock, in nanoseconds.
    pub fn now(&self) -> u64 {
        self.started.elapsed().as_nanos() as u64 + 1
    }

    pub fn unfinished(&self) -> u64 {
        let state = self.state.lock().unwrap();
        (state.held.len() + state.scheduled.len()) as u64
    }

    pub fn add(&'static self, operation: Operation) {
        let state = &mut *self.state.lock().unwrap();
        state.added += 1;
        let number = state.added;
        state.producers.extend(operation.completes.iter().map(|signal| (signal.handle, number)));
        state.watchers.extend(operation.after.iter().map(|(signal, _)| (signal.handle, number)));
        state.held.insert(number, operation);
        self.reconsider(state, vec![number]);
    }

    /// Schedules those of the operations that nothing holds back any more, and wakes the waiters.
    fn reconsider(&'static self, state: &mut State, numbers: Vec<u64>) {
        for number in numbers {
            let is_ready =
                |held: &Operation| held.after.iter().all(|(signal, due)| due.holds(signal.value()));
            if !state.held.get(&number).is_some_and(is_ready) {
                continue;
            }
            let (mut operation, mut start) = (state.held.remove(&number).expect("just seen"), None);
            let class = operation.class;
            let work = move || {
                let start = *start.get_or_insert_with(|| self.begin(number, &operation));
                let outcome = ready!((operation.work)());
                self.end(number, &operation, start, outcome);
                Poll::Ready(())
            };
            let submitted = self.scheduler.submit(Queue(number), &[], class, Box::new(work));
            let overlaps =
                class == Class::Kernel && submitted.overlaps.iter().any(|&(_, other)| other == class);
            self.kernel_overlaps.fetch_add(overlaps.into(), Relaxed);
            state.scheduled.insert(number, submitted.ticket);
        }
        self.changes.fetch_add(1, SeqCst);
        self.changed.notify_all();
    }

    fn begin(&self, number: u64, operation: &Operation) -> u64 {
        let watchers = &mut self.state.lock().unwrap().watchers;
        operation.after.iter().for_each(|(signal, _)| _ = watchers.remove(&(signal.handle, number)));
        self.now()
    }

    fn end(&'static self, number: u64, operation: &Operation, start: u64, outcome: Outcome) {
        let (state, mut woken) = (&mut *self.state.lock().unwrap(), Vec::new());
        state.scheduled.remove(&number);
        self.has_halted.fetch_or(!matches!(outcome, Outcome::Done), SeqCst);
        for signal in &operation.completes {
            state.producers.remove(&(signal.handle, number));
            *signal.times.lock().unwrap() = operation.is_timed.then(|| (operation.class, start..self.now()));
            match outcome {
                Outcome::Done => _ = signal.value.fetch_sub(1, SeqCst),
                Outcome::Failed => signal.value.store(-1, SeqCst),
                Outcome::Halted => {}
            }
            woken.extend(operations(&state.watchers, signal.handle));
        }
        self.reconsider(state, woken);
    }

    /// Changes a signal for the host.
    pub fn update(&'static self, signal: &Signal, change: impl FnOnce(i64) -> i64) {
        let (state, handle) = (&mut *self.state.lock().unwrap(), signal.handle);
        let (old, watchers) = (signal.value(), operations(&state.watchers, handle).collect::<Vec<_>>());
        let new = change(old);
        // Hardware polls, so it can miss a value that does not last.
        let is_awaited = watchers.iter().any(|watcher| state.scheduled.contains_key(watcher))
            || (old == 0 && !watchers.is_empty());
        abort_if!(
            new > old && is_awaited,
            "signal {handle:#x} is raised before the work that waits for it has started"
        );
        signal.value.store(new, SeqCst);
        self.reconsider(state, watchers);
    }

    pub fn is_to_be_completed(&self, signal: &Signal) -> bool {
        operations(&self.state.lock().unwrap().producers, signal.handle).next().is_some()
    }

    pub fn is_watched(&self, signal: &Signal) -> bool {
        operations(&self.state.lock().unwrap().watchers, signal.handle).next().is_some()
    }

    /// Runs a little work, or none.
    pub fn poll(&self) {
        let tickets: Vec<Ticket> = self.state.lock().unwrap().scheduled.values().copied().collect();
        self.scheduler.poll(&tickets);
    }

    /// The simulated GPU is slow, so its work does not count towards the time limit until some has failed.
    pub fn wait(&self, signal: &Signal, due: Condition, mut limit: Duration) -> i64 {
        let (mut needed, mut known) = (None, None);
        loop {
            let (state, start) = (self.state.lock().unwrap(), Instant::now());
            let (value, changes) = (signal.value(), self.changes.load(SeqCst));
            if due.holds(value) || limit.is_zero() {
                return value;
            }
            if known.replace(state.added) != Some(state.added) {
                needed = state.leading_to(signal.handle);
            }
            let is_needed =
                |number| needed.as_ref().is_none_or(|needed: &BTreeSet<u64>| needed.contains(number));
            let tickets: Vec<Ticket> = state
                .scheduled
                .iter()
                .filter(|(number, _)| is_needed(*number))
                .map(|(_, &ticket)| ticket)
                .collect();
            let has_halted = self.has_halted.load(SeqCst);
            if tickets.is_empty() {
                drop(self.changed.wait_timeout(state, limit));
            } else {
                drop(state);
                self.scheduler.wait_unless(&tickets, || {
                    self.changes.load(SeqCst) != changes || (has_halted && start.elapsed() > limit)
                });
            }
            if tickets.is_empty() || has_halted {
                limit = limit.saturating_sub(start.elapsed());
            }
        }
    }
}
