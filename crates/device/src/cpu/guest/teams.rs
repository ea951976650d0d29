//! A league whose teams are the threads of an ordinary parallel region.

use std::cell::Cell;
use std::ffi::{CStr, c_int};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};

use outboard_libomp::Ident;

use super::original::originals;
use super::{region, threads};

/// What `__kmpc_reduce` gives a thread that is to update the original variables.
pub const COMBINE: i32 = 1;

type Microtask = unsafe extern "C" fn(&i32, &i32, &&dyn Fn());
type Reduce = unsafe extern "C" fn(&Ident, i32, i32, usize, usize, usize, usize) -> i32;

originals! {
    __kmpc_fork_call: unsafe extern "C" fn(&Ident, i32, Microtask, ...),
    __kmpc_reduce: Reduce,
    __kmpc_reduce_nowait: Reduce,
    __kmpc_end_reduce: unsafe extern "C" fn(&Ident, i32, usize),
    __kmpc_end_reduce_nowait: unsafe extern "C" fn(&Ident, i32, usize),
    omp_get_team_num: extern "C" fn() -> c_int,
    omp_get_num_teams: extern "C" fn() -> c_int,
}

/// While there are none, a call need not look at its thread.
static LEAGUES: AtomicU32 = AtomicU32::new(0);

pub struct League {
    pub thread_limit: c_int,
    /// libomp orders a reduction's updates within a team, and this orders them between teams.
    is_reducing: AtomicBool,
}

impl League {
    pub fn new(thread_limit: c_int) -> Self {
        LEAGUES.fetch_add(1, Relaxed);
        Self { thread_limit, is_reducing: AtomicBool::new(false) }
    }
}

impl Drop for League {
    fn drop(&mut self) {
        LEAGUES.fetch_sub(1, Relaxed);
    }
}

#[derive(Clone, Copy)]
pub struct Team<'a> {
    pub league: &'a League,
    pub number: c_int,
    pub count: c_int,
}

thread_local!(static TEAM: Cell<Option<Team<'static>>> = const { Cell::new(None) });

impl Team<'_> {
    /// The calling thread's, if it is in such a league. It lasts until the thread's `join` returns.
    #[inline]
    pub fn current<'a>() -> Option<Team<'a>> {
        if LEAGUES.load(Relaxed) == 0 { None } else { TEAM.get() }
    }

    /// Runs `body` as a thread of this team.
    pub fn join(self, body: impl FnOnce()) {
        // SAFETY: the reference is taken back before the league can end.
        let outer = TEAM.replace(Some(unsafe { std::mem::transmute::<Self, Team<'static>>(self) }));
        super::grid::sample();
        body();
        TEAM.set(outer);
    }
}

/// Runs `body` on each thread of a new parallel region, of the default size if `width` is below 1.
pub fn fork(location: &Ident, width: c_int, body: &dyn Fn()) {
    unsafe extern "C" fn run(_: &i32, _: &i32, body: &&dyn Fn()) {
        body()
    }
    if width > 0 {
        threads::push_num_threads(location, region::thread(region::libomp()), width);
    }
    // SAFETY: the microtask takes the one word that is passed.
    unsafe { __kmpc_fork_call()(location, 1, run, &raw const body) }
}

extern "C" fn team_num() -> c_int {
    Team::current().map_or_else(|| omp_get_team_num()(), |team| team.number)
}

pub extern "C" fn num_teams() -> c_int {
    Team::current().map_or_else(|| omp_get_num_teams()(), |team| team.count)
}

pub fn thread_limit() -> c_int {
    Team::current().map_or(c_int::MAX, |team| team.league.thread_limit)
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
    region::Forks::note_need_for_team();
    let original = if WAITS { __kmpc_reduce() } else { __kmpc_reduce_nowait() };
    // SAFETY: the kernel's own call.
    let outcome = unsafe { original(location, thread, count, bytes, list, combiner, lock) };
    if let Some(Team { league, .. }) = Team::current().filter(|_| outcome == COMBINE) {
        while league.is_reducing.swap(true, Acquire) {
            std::thread::yield_now();
        }
        HOLDS_TURN.set(true);
    }
    outcome
}

thread_local!(static HOLDS_TURN: Cell<bool> = const { Cell::new(false) });

unsafe extern "C" fn end_reduce<const WAITS: bool>(location: &Ident, thread: i32, lock: usize) {
    if let Some(Team { league, .. }) = Team::current().filter(|_| HOLDS_TURN.take()) {
        league.is_reducing.store(false, Release);
    }
    let original = if WAITS { __kmpc_end_reduce() } else { __kmpc_end_reduce_nowait() };
    // SAFETY: the kernel's own call.
    unsafe { original(location, thread, lock) }
}

pub fn replacement(name: &CStr) -> Option<usize> {
    let function: *const () = match name.to_bytes() {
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
