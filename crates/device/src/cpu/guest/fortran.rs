//! Teams and parallel regions for flang, which builds a CPU kernel as if it were for a GPU.
//!
//! Such a kernel is the code of one team, and starts by calling the device library. If the launch has
//! more teams, that call runs the kernel once for each, and then tells its own caller to return.

use std::ffi::{CStr, c_int};

use outboard_libomp::{Ident, OWN_LOCATION};

use super::region::{self, Width};
use super::teams::{League, Team, fork};
use crate::Launch;
use crate::cpu::call;

pub const RUN_THE_KERNEL: i32 = -1;
pub const ONLY_TEAM: u64 = 1 << 32;
const RETURN: i32 = 0;
/// The modes in which a kernel is one parallel loop or region.
const SPMD_MODES: [u8; 2] = [2, 6];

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
    let league = League::new(thread_limit);
    let run_teams = |first: c_int, step: c_int| {
        region::as_only_team(Width::AsAsked, || {
            for number in (first..teams).step_by(step as usize) {
                (omp.omp_set_num_threads)((cores / width).min(thread_limit));
                // SAFETY: as for the launch's own call.
                Team { league: &league, number, count: teams }.join(|| unsafe { call::kernel(launch) });
            }
        });
    };
    match width {
        1 => run_teams(0, 1),
        _ => {
            fork(&OWN_LOCATION, width, &|| run_teams((omp.omp_get_thread_num)(), (omp.omp_get_num_threads)()))
        }
    }
    RETURN
}

unsafe extern "C" fn parallel(location: &Ident, threads: c_int, body: u64, words: *const u64, count: usize) {
    region::prepare();
    let omp = region::libomp();
    let run = || {
        super::grid::sample();
        // SAFETY: the body takes two thread numbers, and then the kernel's words.
        unsafe {
            let words = (0..count).map(|index| *words.add(index));
            call::microtask(body, [region::thread(omp), (omp.omp_get_thread_num)()], words);
        }
    };
    let Some(team) = Team::current() else { return fork(location, threads, &run) };
    let threads = if threads > 0 { threads } else { (omp.omp_get_max_threads)() };
    fork(location, threads.min(team.league.thread_limit), &|| {
        team.join(|| {
            run();
            // The region's tasks must finish while they can still see their team.
            (omp.__kmpc_barrier)(location, region::thread(omp));
        })
    });
}

/// The team's number and the number of teams, as the device library's `Member`.
extern "C" fn team() -> u64 {
    Team::current().map_or(ONLY_TEAM, |team| (team.count as u64) << 32 | team.number as u64)
}

pub fn replacement(name: &CStr) -> Option<usize> {
    let function: *const () = match name.to_bytes() {
        b"__outboard_start_league" => start_league as _,
        b"__outboard_parallel" => parallel as _,
        b"__outboard_team" => team as _,
        _ => return None,
    };
    Some(function as usize)
}
