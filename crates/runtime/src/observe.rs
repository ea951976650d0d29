//! Hands events to the observers, and runs a batch step by step so that each step can be timed.

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, Release};

use outboard_device::{Batch, Op};

use crate::context::Context;
use crate::error::Result;
use crate::event::{Activity, Event, Kind, Observer, Recorder, Timing};
use crate::info::Info;
use crate::item::Clauses;
use crate::runtime::Runtime;
use crate::source::SourceText;

/// A GPU merges copies up to this size, and timing each alone would make it much slower.
const SMALL_COPY: usize = 64 << 10;

/// Whether anyone in the process has ever watched. It is all that observers cost until then.
pub static IS_OBSERVED: AtomicBool = AtomicBool::new(false);

#[inline]
pub fn is_observed() -> bool {
    IS_OBSERVED.load(Relaxed)
}

thread_local! {
    static CURRENT: Cell<Option<Activity>> = const { Cell::new(None) };
    static CALLER: Cell<usize> = const { Cell::new(0) };
}

/// Notes where the thread's next activity returns to.
pub extern "C" fn set_caller(address: usize) {
    CALLER.set(address);
}

/// Where the thread's current activity returns to.
pub fn caller() -> usize {
    CURRENT.get().map_or(0, |activity| activity.caller)
}

impl Activity {
    pub fn new(kind: Kind, device: Option<usize>, source: SourceText, is_nowait: bool) -> Self {
        Self { kind, device, source, caller: CALLER.take(), is_nowait }
    }

    fn current() -> Self {
        CURRENT
            .get()
            .unwrap_or_else(|| Self::new(Kind::Routine("runtime"), None, SourceText::default(), false))
    }
}

/// Nanoseconds on the machine's monotonic clock, which all its processes share.
#[inline]
pub fn now() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call fills in the record.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

impl Runtime {
    pub fn add_observer(&self, observer: &'static dyn Observer) {
        let is_added = self.observers.iter().any(|slot| slot.set(observer).is_ok());
        assert!(is_added, "there is a slot for each kind of observer");
        IS_OBSERVED.store(true, Release);
    }

    #[inline]
    pub(crate) fn tell(&self, call: impl Fn(&dyn Observer)) {
        if self.info_bits.load(Relaxed) != 0 {
            call(&Info(self));
        }
        self.observers().for_each(call);
    }

    #[inline]
    fn observers(&self) -> impl Iterator<Item = &'static dyn Observer> {
        self.observers.iter().map_while(|slot| slot.get().copied())
    }

    /// Tells of an event that is no step, if anyone watches.
    #[inline]
    pub(crate) fn announce(&self, context: &Context, event: impl FnOnce() -> Event) {
        if is_observed() {
            self.announce_now(context, event);
        }
    }

    #[cold]
    #[inline(never)]
    fn announce_now(&self, context: &Context, event: impl FnOnce() -> Event) {
        let (activity, event) = (Activity::current(), event());
        self.tell(|observer| observer.after(&activity, context, &event, Timing::default()));
    }

    /// Makes the activity the thread's current one, and gives the one to pass to [`Runtime::end`].
    #[cold]
    #[inline(never)]
    pub fn begin(&self, activity: Activity, clauses: &Clauses) -> Option<Activity> {
        self.tell(|observer| observer.begin(&activity, clauses));
        CURRENT.replace(Some(activity))
    }

    #[cold]
    #[inline(never)]
    pub fn end(&self, outer: Option<Activity>) {
        let activity = CURRENT.replace(outer).expect("it was begun");
        self.tell(|observer| observer.end(&activity));
    }

    /// Lets the observers save what they have, before an error ends the program.
    pub fn fail_observers(&self, message: &str) {
        self.tell(|observer| observer.failed(message));
        self.finish_observers();
    }

    pub(crate) fn finish_observers(&self) {
        self.tell(|observer| observer.finish());
    }

    /// Carries out a batch to its end and empties it, telling of the recorded events in their order.
    ///
    /// # Safety
    /// Every range in the batch is valid.
    #[inline(always)]
    pub(crate) unsafe fn run(
        &self,
        context: &Context,
        batch: &mut Batch,
        recorder: &mut Recorder,
    ) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe {
            if recorder.is_on { self.run_observed(context, batch, recorder) } else { context.run(batch) }
        }
    }

    #[cold]
    #[inline(never)]
    unsafe fn run_observed(
        &self,
        context: &Context,
        batch: &mut Batch,
        recorder: &mut Recorder,
    ) -> Result<()> {
        std::mem::swap(&mut batch.ops, &mut recorder.ops);
        // SAFETY: passed on from the caller.
        let outcome = unsafe { self.run_steps(context, batch, &recorder.ops, &recorder.events) };
        batch.clear();
        recorder.ops.clear();
        recorder.events.clear();
        outcome
    }

    unsafe fn run_steps(
        &self,
        context: &Context,
        batch: &mut Batch,
        ops: &[Op],
        mut events: &[(Event, Option<usize>)],
    ) -> Result<()> {
        let activity = &Activity::current();
        let first_op = |events: &[(Event, Option<usize>)]| events.iter().find_map(|(_, op)| *op);
        let mut done = 0;
        let is_timed = self.observers().any(Observer::wants_times);
        let now = || if is_timed { now() } else { 0 };
        let mut run = |range: Range<usize>| {
            batch.ops.clear();
            batch.ops.extend_from_slice(&ops[range]);
            let start = now();
            // SAFETY: passed on from the caller.
            let measured = context.with_room(|| unsafe { context.device.run_measured(batch) })?;
            let end = now();
            batch.unset.clear();
            let busy = measured.busy.map_or(end - start, |busy| (busy.as_nanos() as u64).min(end - start));
            Result::Ok(Timing { start, end, busy, grid: measured.grid })
        };
        while let Some((event, op)) = events.first() {
            let Some(op) = *op else {
                self.tell(|observer| observer.after(activity, context, event, Timing::default()));
                events = &events[1..];
                continue;
            };
            if done < op {
                run(done..op)?;
            }
            let (group, later) = events.split_at(group_length(context, events));
            done = first_op(later).unwrap_or(ops.len());
            for (event, _) in group.iter().filter(|(_, op)| op.is_some()) {
                self.tell(|observer| observer.before(activity, context, event));
            }
            let timing = run(op..done)?;
            let mut shares = timing.share(group.iter().filter(|(_, op)| op.is_some()).count());
            for (event, op) in group {
                let timing = op.and_then(|_| shares.next()).unwrap_or_default();
                self.tell(|observer| observer.after(activity, context, event, timing));
            }
            events = later;
        }
        if done < ops.len() {
            run(done..ops.len())?;
        }
        Ok(())
    }
}

/// How many events, from a step on, the device gets at once.
fn group_length(context: &Context, events: &[(Event, Option<usize>)]) -> usize {
    let is_small = |event: &Event| matches!(event, Event::Copied(copy) if copy.bytes <= SMALL_COPY);
    if context.gpu.is_none() || !is_small(&events[0].0) {
        return 1;
    }
    events.iter().take_while(|(event, op)| op.is_none() || is_small(event)).count()
}

impl Timing {
    /// Equal parts, since small copies take about the same time whatever their size.
    fn share(self, parts: usize) -> impl Iterator<Item = Self> {
        let (parts, length) = (parts as u64, self.end - self.start);
        (0..parts).map(move |part| match parts {
            1 => self,
            _ => Self {
                start: self.start + length * part / parts,
                end: self.start + length * (part + 1) / parts,
                busy: self.busy / parts,
                ..self
            },
        })
    }
}
