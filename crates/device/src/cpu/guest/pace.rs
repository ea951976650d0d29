//! Runs a loop on one thread once that has proved quicker than forking a team for it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Instant;

use super::region::{self, FORKS};
use super::solo;
use crate::Launch;

/// One thread needs longer for more iterations than a fork takes, however light they are.
const MOST_TRIPS: u64 = 1 << 16;

thread_local!(static PACES: RefCell<BTreeMap<u64, Pace>> = const { RefCell::new(BTreeMap::new()) });

/// One kernel's account, in seconds. A launch on one thread is a bet, which half of its past gains and a small
/// share of its teams' time must cover. So a kernel whose work jumps about loses little more than that share.
#[derive(Clone, Copy)]
struct Pace {
    /// The least time that a team has taken, and the most iterations that one has done in a short time.
    quickest: f64,
    short_trips: u64,
    last: f64,
    balance: f64,
    /// It halves with each bet in a row that is lost.
    share: f64,
    keeps_its_team: bool,
}

impl Pace {
    /// The first few launches only show what a team takes.
    const NEW: Self = Self {
        quickest: f64::INFINITY,
        short_trips: 0,
        last: 0.0,
        balance: -1e-6,
        share: Self::SHARE_FOR_TRYING,
        keeps_its_team: false,
    };
    const SHARE_FOR_TRYING: f64 = 1.0 / 32.0;
    /// More than a fork takes even if threads share a core. A longer launch has work enough for its team.
    const SHORT: f64 = 100e-6;

    fn goes_solo(&self, trips: u64) -> bool {
        let was_short = self.last < Self::SHORT.min(4.0 * self.quickest);
        self.balance > 0.0 && was_short && trips <= self.short_trips && !self.keeps_its_team
    }

    fn note_team(&mut self, seconds: f64, trips: u64) {
        (self.quickest, self.last) = (self.quickest.min(seconds), seconds);
        if seconds < Self::SHORT {
            self.short_trips = self.short_trips.max(trips);
            self.balance += seconds * self.share;
        }
    }

    fn note_solo(&mut self, seconds: f64) {
        let gain = self.quickest - seconds;
        (self.balance, self.last) = (self.balance + gain.min(gain / 2.0), seconds);
        self.share = if gain > 0.0 { Self::SHARE_FOR_TRYING } else { self.share / 2.0 };
    }
}

#[inline]
pub fn suits(launch: &Launch) -> bool {
    (1..=MOST_TRIPS).contains(&launch.trip_count) && solo::suits(launch)
}

/// # Safety
/// As for [`region::run`].
#[inline(never)]
pub unsafe fn run(launch: &Launch) {
    let (kernel, trips) = (launch.kernel.handle.0, launch.trip_count);
    // The thread may be ending, if this is a destructor's kernel.
    let known = PACES.try_with(|paces| paces.borrow().get(&kernel).copied());
    let mut pace = known.ok().flatten().unwrap_or(Pace::NEW);
    let (goes_solo, started) = (pace.goes_solo(trips), Instant::now());
    if goes_solo {
        // SAFETY: passed on from the caller.
        unsafe { solo::run(launch) };
        pace.note_solo(started.elapsed().as_secs_f64());
    } else {
        FORKS.take();
        // SAFETY: passed on from the caller.
        unsafe { region::run(launch) };
        pace.note_team(started.elapsed().as_secs_f64(), trips);
        pace.keeps_its_team |= FORKS.get().keep_their_teams;
    }
    let _ = PACES.try_with(|paces| paces.borrow_mut().insert(kernel, pace));
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The time of many launches on 64 cores, as a multiple of their time with a team for each.
    fn slowdown(work: impl Fn(u32) -> f64) -> f64 {
        let (mut pace, mut taken, mut with_teams) = (Pace::NEW, 0.0, 0.0);
        for alone in (0..100_000).map(work) {
            let shared = 3e-6 + alone / 64.0;
            let goes_solo = pace.goes_solo(1000);
            if goes_solo {
                pace.note_solo(alone)
            } else {
                pace.note_team(shared, 1000)
            }
            (taken, with_teams) = (taken + if goes_solo { alone } else { shared }, with_teams + shared);
        }
        taken / with_teams
    }

    #[test]
    fn a_short_loop_gains_and_no_other_loses_much() {
        assert!(slowdown(|_| 0.2e-6) < 0.1);
        assert!(slowdown(|_| 500e-6) < 1.01 && slowdown(|_| 5e-6) < 1.01);
        assert!(slowdown(|launch| if launch < 99_000 { 0.2e-6 } else { 5e-3 }) < 0.35);
        for period in [2, 100, 1000] {
            assert!(slowdown(|launch| if launch % period == 1 { 1e-3 } else { 0.2e-6 }) < 1.05, "{period}");
        }
    }
}
