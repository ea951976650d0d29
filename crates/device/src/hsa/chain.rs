//! Commands that take effect in order: each waits for the signal of the one before it.

use std::ops::Range;
use std::ptr::null;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::api::*;
use super::gpu::Gpu;
use super::session::Session;
use super::signal::Signal;
use crate::Result;

/// Signals are scarce in the kernel's driver, so a long chain uses them in turn.
const MOST_SIGNALS: usize = 32;

#[derive(Clone, Copy)]
pub enum Engine {
    Queue,
    Copier,
}

/// What a command is told.
pub struct Link {
    /// The signal that must be 0 before it starts.
    pub after: Option<Handle>,
    /// The signal that it takes from 1 to 0 when it is complete.
    pub done: Handle,
}

impl Link {
    /// `after`, as copies take it.
    pub fn dependences(&self) -> (u32, *const Handle) {
        self.after.as_ref().map_or((0, null()), |signal| (1, signal))
    }
}

pub struct Chain {
    gpu: &'static Gpu,
    signals: Vec<(Signal, Engine)>,
    /// Counts of commands since the chain was last idle.
    submitted: usize,
    complete: usize,
    /// While time is kept, the ticks that the complete commands span.
    ticks: Option<Range<u64>>,
    copies_are_timed: bool,
}

impl Chain {
    pub fn new(gpu: &'static Gpu) -> Self {
        Self { gpu, signals: Vec::new(), submitted: 0, complete: 0, ticks: None, copies_are_timed: false }
    }

    fn signal(&self, command: usize) -> &Signal {
        &self.signals[command % MOST_SIGNALS].0
    }

    /// The place to wait for, to wait for all commands so far. It lapses when the chain is drained.
    pub fn end(&self) -> usize {
        self.submitted
    }

    /// The signal of the last command, unless that is known to be complete.
    pub fn last(&self) -> Option<Handle> {
        (self.complete < self.submitted).then(|| self.signal(self.submitted - 1).handle)
    }

    /// If `issue` fails, it must have issued nothing.
    pub fn append(&mut self, engine: Engine, issue: impl FnOnce(Link) -> Result<()>) -> Result<()> {
        self.gpu.check(None)?;
        // A signal is free only once the command that waits for it is complete too.
        if self.submitted + 2 > self.complete + MOST_SIGNALS {
            self.wait(self.submitted - MOST_SIGNALS / 2, None)?;
        }
        match self.signals.get_mut(self.submitted % MOST_SIGNALS) {
            Some((signal, user)) => {
                signal.reset();
                *user = engine;
            }
            None => self.signals.push((Signal::new(self.gpu)?, engine)),
        }
        let after = self.last();
        // Counted first, since the command may fault before `issue` returns.
        let starts = usize::from(self.submitted == 0);
        self.gpu.waiters.fetch_add(starts, Relaxed);
        issue(Link { after, done: self.signal(self.submitted).handle })
            .inspect_err(|_| _ = self.gpu.waiters.fetch_sub(starts, Relaxed))?;
        self.submitted += 1;
        Ok(())
    }

    /// Waits for the commands before a place. `kernel` is the one among them that the caller will blame.
    pub fn wait(&mut self, place: usize, kernel: Option<&str>) -> Result<()> {
        if place <= self.complete {
            return Ok(());
        }
        self.signal(place - 1).wait(|is_long| {
            // A copy that fails makes its signal negative, and what comes after it never starts.
            if is_long && (self.complete..place).any(|command| self.signal(command).value() < 0) {
                self.gpu.lose("a copy failed on the GPU".into());
            }
            self.gpu.check(kernel)
        })?;
        let mut done = std::mem::replace(&mut self.complete, place)..place;
        if self.ticks.is_some() { done.try_for_each(|command| self.time(command)) } else { Ok(()) }
    }

    /// Waits for every command.
    pub fn drain(&mut self, kernel: Option<&str>) -> Result<()> {
        let outcome = self.wait(self.submitted, kernel);
        self.gpu.waiters.fetch_sub(usize::from(self.submitted > 0), Relaxed);
        (self.submitted, self.complete) = (0, 0);
        outcome
    }

    pub fn is_timed(&self) -> bool {
        self.ticks.is_some()
    }

    pub fn start_timing(&mut self) -> Result<()> {
        if !self.copies_are_timed {
            // SAFETY: it takes only a flag.
            unsafe { call!(self.gpu.driver, hsa_amd_profiling_async_copy_enable(true))? };
        }
        (self.copies_are_timed, self.ticks) = (true, Some(0..0));
        Ok(())
    }

    fn time(&mut self, command: usize) -> Result<()> {
        let (driver, agent) = (self.gpu.driver, self.gpu.agent.handle);
        let signal = self.signal(command).handle;
        let ticks = match self.signals[command % MOST_SIGNALS].1 {
            Engine::Queue => {
                attribute!(driver, hsa_amd_profiling_get_dispatch_time(agent, signal) as DispatchTime)
                    .map(|time| time.start..time.end)
            }
            Engine::Copier => attribute!(driver, hsa_amd_profiling_get_async_copy_time(signal) as CopyTime)
                .map(|time| time.start..time.end),
        };
        ticks.map(|ticks| self.include(ticks))
    }

    /// Adds work that came after the commands that are complete.
    pub fn include(&mut self, work: Range<u64>) {
        if let Some(ticks) = &mut self.ticks {
            *ticks = if ticks.end == 0 { work } else { ticks.start..work.end };
        }
    }

    pub fn stop_timing(&mut self) -> Duration {
        let ticks = self.ticks.take().map_or(0, |ticks| ticks.end.saturating_sub(ticks.start));
        Duration::try_from_secs_f64(ticks as f64 / Session::get().ticks_per_second as f64).unwrap_or_default()
    }
}
