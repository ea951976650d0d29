//! The `teams` construct inside a kernel.
//!
//! Unless the program asks for more, a league has one team, and that team is the launching thread.
//! Going through libomp for it takes longer than the parallel loop inside, and libomp 19 crashes if
//! a thread that was once part of a league later starts one. So such a league is run here.
//! A long `distribute` loop that is not also a parallel one then gets a team for each core.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::{CStr, c_int};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use outboard_libomp::{Ident, Libomp};

use super::arguments::{restore_arguments, save_arguments};
use super::region::{self, FORKS, Forks, Width};
use super::teams::{self, League, Team};
use crate::cpu::call;

static LIBOMP_FORK_TEAMS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// Whether libomp has been given clauses for this thread's next league.
    static HAS_CLAUSES: Cell<bool> = const { Cell::new(false) };
    /// By the addresses of the leagues' bodies.
    static LOOPS: RefCell<BTreeMap<u64, Loop>> = const { RefCell::new(BTreeMap::new()) };
}

/// What a `distribute` loop did when one team first ran it. Nothing at its launch tells.
#[derive(Clone, Copy)]
struct Loop {
    forks: Forks,
    seconds_per_trip: f64,
}

impl Loop {
    /// Several times what it takes to fork a team.
    const SECONDS_WORTH_SHARING: f64 = 20e-6;

    fn is_worth_sharing(self, trips: u64, cores: c_int) -> bool {
        let fewest_trips = match self.forks.count {
            _ if self.forks.keep_their_teams => return false,
            0 => 2,
            // `distribute parallel for` has all cores already, and may balance its load among them.
            1 => return false,
            // With less, each iteration's own parallel region shares the work more evenly.
            _ => 4 * cores as u64,
        };
        cores > 1
            && trips >= fewest_trips
            && trips as f64 * self.seconds_per_trip > Self::SECONDS_WORTH_SHARING
    }
}

fn ask_libomp(location: &Ident, thread: i32, teams: i32, threads: i32) {
    let limit = region::device_thread_limit();
    // SAFETY: as the kernel's own call, with numbers no larger.
    unsafe {
        (region::libomp().__kmpc_push_num_teams)(location, thread, teams.min(limit), threads.min(limit))
    }
}

extern "C" fn push_num_teams(location: &Ident, thread: i32, teams: i32, threads: i32) {
    HAS_CLAUSES.set(true);
    ask_libomp(location, thread, teams, threads);
}

/// Runs the body, unless the program has asked for a number of teams or threads.
unsafe extern "C" fn run_league(
    location: &Ident,
    count: u32,
    body: u64,
    registers: &[u64; 3],
    stack: *const u64,
) -> bool {
    // SAFETY: the kernel that is running belongs to this launch.
    let trips = region::take_launch().map_or(0, |launch| unsafe { (*launch).trip_count });
    region::prepare();
    let omp = region::libomp();
    if HAS_CLAUSES.take() {
        return false;
    }
    if (omp.omp_get_max_teams)() > 0 || (omp.omp_get_teams_thread_limit)() > 0 {
        ask_libomp(location, region::thread(omp), 0, 0);
        return false;
    }
    // SAFETY: the kernel passed `count` words for the body.
    let run = || unsafe {
        call::microtask(body, [region::thread(omp), 0], call::fork_words(count, registers, stack))
    };
    // The thread may be ending, if this is a destructor's kernel.
    match LOOPS.try_with(|loops| loops.borrow().get(&body).copied()) {
        Ok(Some(seen)) if seen.is_worth_sharing(trips, (omp.omp_get_max_threads)()) => {
            let league = League::new(1);
            teams::fork(location, 0, &|| {
                let (number, count) = ((omp.omp_get_thread_num)(), (omp.omp_get_num_threads)());
                (omp.omp_set_num_threads)(1);
                region::as_only_team(Width::Cores, || Team { league: &league, number, count }.join(run));
            });
        }
        Ok(None) if trips > 1 => {
            FORKS.take();
            let started = Instant::now();
            region::as_only_team(Width::Cores, run);
            let seconds_per_trip = started.elapsed().as_secs_f64() / trips as f64;
            let seen = Loop { forks: FORKS.get(), seconds_per_trip };
            LOOPS.with_borrow_mut(|loops| loops.insert(body, seen));
        }
        _ => region::as_only_team(Width::Cores, run),
    }
    true
}

#[unsafe(naked)]
unsafe extern "C" fn fork_teams() {
    std::arch::naked_asm!(
        ".cfi_startproc",
        save_arguments!(),
        ".cfi_adjust_cfa_offset 56",
        "lea rcx, [rsp + 32]",
        "lea r8, [rsp + 64]",
        "call {run_league}",
        "test al, al",
        restore_arguments!(),
        ".cfi_adjust_cfa_offset -56",
        "jz 2f",
        "ret",
        "2:",
        "jmp [rip + {libomp}]",
        ".cfi_endproc",
        run_league = sym run_league,
        libomp = sym LIBOMP_FORK_TEAMS,
    )
}

pub fn replacement(omp: &Libomp, name: &CStr) -> Option<usize> {
    match name.to_bytes() {
        b"__kmpc_push_num_teams" => Some(push_num_teams as *const () as usize),
        b"__kmpc_fork_teams" => {
            LIBOMP_FORK_TEAMS.store(omp.address(name)?, Relaxed);
            Some(fork_teams as *const () as usize)
        }
        _ => None,
    }
}
