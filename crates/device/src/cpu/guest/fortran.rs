//! Teams and parallel regions for flang, which builds a CPU kernel as if it were for a GPU.
//!
//! Such a kernel is the code of one team, and starts by calling the device library. If the launch has
//! more teams, that call runs the kernel once for each, and then tells its own caller to return.

use std::cell::Cell;
use std::ffi::{CStr, c_int};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use outboard_libomp::{Ident, OWN_LOCATION};

use super::original::originals;
use super::region;
use crate::Launch;
use crate::cpu::call;

const RUN_THE_KERNEL: i32 = -1;
const RETURN: i32 = 0;
/// The modes in which a kernel is one parallel loop or region.
const SPMD_MODES: [u8; 2] = [2, 6];
/// What `__kmpc_reduce` gives a thread that is to update the original variables.
const COMBINE: i32 = 1;

type Microtask = unsafe extern "C" fn(&i32, &i32, &&dyn Fn());
type Reduce = unsafe extern "C" fn(&Ident, i32, i32, usize, usize, usize, usize) -> i32;

originals! {
    __kmpc_fork_call: unsafe extern "C" fn(&Ident, i32, Microtask, ...),
    __kmpc_barrier: extern "C" fn(&Ident, i32),
    __kmpc_reduce: Reduce,
    __kmpc_reduce_nowait: Reduce,
    __kmpc_end_reduce: unsafe extern "C" fn(&Ident, i32, usize),
    __kmpc_end_reduce_nowait: unsafe extern "C" fn(&Ident, i32, usize),
    omp_get_thread_num: extern "C" fn() -> c_int,
    omp_get_team_num: extern "C" fn() -> c_int,
    omp_get_num_teams: extern "C" fn() -> c_int,
}

struct League {
    teams: c_int,
    thread_limit: c_int,
    /// libomp orders a reduction's updates within a team, and this orders them between teams.
    is_reducing: AtomicBool,
}

thread_local! {
    /// The calling thread's league and team number, unless its kernel has one team and no limit.
    static TEAM: Cell<Option<(*const League, c_int)>> = const { Cell::new(None) };
}

fn current<'a>() -> Option<(&'a League, c_int)> {
    // SAFETY: a league outlives the teams that are set to it.
    TEAM.get().map(|(league, number)| (unsafe { &*league }, number))
}

/// Runs `body` on each thread of a new parallel region, of the default size if `threads` is below 1.
fn fork(location: &Ident, threads: c_int, body: &dyn Fn()) {
    unsafe extern "C" fn run(_: &i32, _: &i32, body: &&dyn Fn()) {
        body()
    }
    if threads > 0 {
        region::push_num_threads(location, region::thread(region::libomp()), threads);
    }
    // SAFETY: the microtask takes the one word that is passed.
    unsafe { __kmpc_fork_call()(location, 1, run, &raw const body) }
}

/// How many teams a launch has, and how many of them run at once on `cores`.
fn plan(launch: &Launch, is_spmd: bool, cores: c_int, thread_limit: c_int) -> (c_int, c_int) {
    let trips = c_int::try_from(launch.trip_count).ok().filter(|&trips| trips > 0);
    let teams =
        match [launch.teams[0] as c_int, (region::libomp().omp_get_max_teams)()].into_iter().find(|&n| n > 0)
        {
            Some(asked) => asked,
            None if is_spmd => (cores / thread_limit).max(1),
            None => trips.unwrap_or(cores).min(cores),
        };
    (teams, teams.min(if is_spmd { (cores / thread_limit).max(1) } else { cores }))
}

extern "C" fn start_league(kernel_environment: &[u8; 3]) -> i32 {
    let Some(launch) = region::take_launch() else { return RUN_THE_KERNEL };
    // SAFETY: the kernel that is starting belongs to this launch.
    let launch = unsafe { &*launch };
    let asked_limit = launch.threads[0] as c_int;
    if launch.teams[0] == 1 && asked_limit <= 0 {
        return RUN_THE_KERNEL;
    }
    region::prepare();
    let omp = region::libomp();
    let thread_limit = [asked_limit, (omp.omp_get_teams_thread_limit)(), c_int::MAX]
        .into_iter()
        .find(|&n| n > 0)
        .unwrap_or(1);
    let cores = (omp.omp_get_max_threads)();
    let (teams, width) = plan(launch, SPMD_MODES.contains(&kernel_environment[2]), cores, thread_limit);
    if teams == 1 && thread_limit == c_int::MAX {
        return RUN_THE_KERNEL;
    }
    let league = League { teams, thread_limit, is_reducing: AtomicBool::new(false) };
    let run_teams = |first: c_int, step: c_int| {
        region::as_only_team(|| {
            for number in (first..teams).step_by(step as usize) {
                (omp.omp_set_num_threads)((cores / width).min(thread_limit));
                TEAM.set(Some((&league, number)));
                super::grid::sample();
                // SAFETY: as for the launch's own call.
                unsafe { call::kernel(launch) };
            }
            TEAM.set(None);
        });
    };
    match width {
        1 => run_teams(0, 1),
        _ => fork(&OWN_LOCATION, width, &|| run_teams(omp_get_thread_num()(), (omp.omp_get_num_threads)())),
    }
    RETURN
}

unsafe extern "C" fn parallel(location: &Ident, threads: c_int, body: u64, words: *const u64, count: usize) {
    region::prepare();
    let omp = region::libomp();
    let run = || {
        let (thread, member) = (region::thread(omp), omp_get_thread_num()());
        super::grid::sample();
        let mut all =
            smallvec::SmallVec::<[u64; 8]>::from_slice(&[&raw const thread as u64, &raw const member as u64]);
        // SAFETY: the body takes two thread numbers, and then the kernel's words.
        unsafe {
            all.extend((0..count).map(|index| *words.add(index)));
            call::with_words(body, all.as_ptr(), all.len());
        }
    };
    let Some((league, number)) = current() else { return fork(location, threads, &run) };
    let threads = if threads > 0 { threads } else { (omp.omp_get_max_threads)() };
    fork(location, threads.min(league.thread_limit), &|| {
        let outer = TEAM.replace(Some((league, number)));
        run();
        // The region's tasks must finish while they can still see their team.
        __kmpc_barrier()(location, region::thread(omp));
        TEAM.set(outer);
    });
}

/// The team's number and the number of teams, as the device library's `Member`.
extern "C" fn team() -> u64 {
    current().map_or(1 << 32, |(league, number)| (league.teams as u64) << 32 | number as u64)
}

extern "C" fn team_num() -> c_int {
    current().map_or_else(|| omp_get_team_num()(), |(_, number)| number)
}

pub extern "C" fn num_teams() -> c_int {
    current().map_or_else(|| omp_get_num_teams()(), |(league, _)| league.teams)
}

pub fn thread_limit() -> c_int {
    current().map_or(c_int::MAX, |(league, _)| league.thread_limit)
}

unsafe extern "C" fn reduce<const WAITS: bool>(
    location: &Ident,
    thread: i32,
    count: i32,
    bytes: usize,
    list: usize,
    combiner: usize,
    lock: usize,
) -> i32 {
    let original = if WAITS { __kmpc_reduce() } else { __kmpc_reduce_nowait() };
    // SAFETY: the kernel's own call.
    let outcome = unsafe { original(location, thread, count, bytes, list, combiner, lock) };
    if let Some((league, _)) = current().filter(|_| outcome == COMBINE) {
        while league.is_reducing.swap(true, Acquire) {
            std::thread::yield_now();
        }
        HOLDS_TURN.set(true);
    }
    outcome
}

thread_local!(static HOLDS_TURN: Cell<bool> = const { Cell::new(false) });

unsafe extern "C" fn end_reduce<const WAITS: bool>(location: &Ident, thread: i32, lock: usize) {
    if let Some((league, _)) = current().filter(|_| HOLDS_TURN.take()) {
        league.is_reducing.store(false, Release);
    }
    let original = if WAITS { __kmpc_end_reduce() } else { __kmpc_end_reduce_nowait() };
    // SAFETY: the kernel's own call.
    unsafe { original(location, thread, lock) }
}

pub fn replacement(name: &CStr) -> Option<usize> {
    let function: *const () = match name.to_bytes() {
        b"__outboard_start_league" => start_league as _,
        b"__outboard_parallel" => parallel as _,
        b"__outboard_team" => team as _,
        b"omp_get_team_num" => team_num as _,
        b"omp_get_num_teams" => num_teams as _,
        b"__kmpc_reduce" => reduce::<true> as _,
        b"__kmpc_reduce_nowait" => reduce::<false> as _,
        b"__kmpc_end_reduce" => end_reduce::<true> as _,
        b"__kmpc_end_reduce_nowait" => end_reduce::<false> as _,
        _ => return None,
    };
    Some(function as usize)
}
