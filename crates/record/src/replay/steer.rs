//! Gives a kernel on the CPU device its surroundings, and another number of teams and threads.
//!
//! Such a kernel forks its own, as its clauses or else libomp's settings say. To overrule a clause, the
//! call that passes it is bound to a function here.

use std::ffi::{CStr, CString};
use std::sync::OnceLock;

use anyhow::{Result, ensure};
use outboard_libomp::{Ident, Libomp, OWN_LOCATION};

use super::Clauses;
use crate::format::{HostSettings, Launch};

/// Beyond this, starting the threads takes minutes or fails.
const MOST_THREADS: u32 = 4096;

static CLAUSES: OnceLock<Clauses> = OnceLock::new();

/// Sets up libomp before it starts, and gives the device's thread limit.
///
/// # Safety
/// The process has only this thread.
pub unsafe fn prepare(launch: &Launch, host: &HostSettings, clauses: Clauses) -> Result<u32> {
    let threads = clauses.threads.unwrap_or(host.threads.min(launch.limits.threads));
    let total = clauses.teams.unwrap_or(1).saturating_mul(clauses.threads.unwrap_or(1));
    ensure!(total <= MOST_THREADS, "the CPU device can have {MOST_THREADS} threads in all, not {total}");
    let limit = launch.limits.threads.max(total);
    let is_as_recorded = clauses == Clauses::default();
    for (name, value) in [
        ("OMP_NUM_THREADS", threads),
        ("OMP_NUM_TEAMS", clauses.teams.unwrap_or(host.teams)),
        ("OMP_TEAMS_THREAD_LIMIT", clauses.threads.unwrap_or(host.threads_per_team)),
        ("OMP_THREAD_LIMIT", if is_as_recorded && host.thread_limit < limit { host.thread_limit } else { 0 }),
        ("KMP_TEAMS_THREAD_LIMIT", if is_as_recorded { 0 } else { limit }),
        ("OMP_STACKSIZE", launch.limits.stack_bytes.map_or(0, |bytes| (bytes >> 10) as u32)),
    ] {
        // SAFETY: passed on from the caller.
        unsafe {
            if value > 0 { std::env::set_var(name, value.to_string()) } else { std::env::remove_var(name) }
        }
    }
    CLAUSES.get_or_init(|| clauses);
    launch.libraries.iter().for_each(|path| load(path));
    Ok(limit)
}

/// An image may call libraries that only its program was linked with. Loading it names any that is missing.
fn load(path: &str) {
    let name = path.rsplit('/').next().unwrap_or(path);
    let open = |(path, flags): (&str, i32)| {
        let Ok(path) = CString::new(path) else { return false };
        // SAFETY: running the recorded program's libraries is what the user asks for.
        !unsafe { libc::dlopen(path.as_ptr(), flags | libc::RTLD_LAZY | libc::RTLD_GLOBAL) }.is_null()
    };
    let _ = [(name, libc::RTLD_NOLOAD), (path, 0), (name, 0)].into_iter().any(open);
}

/// Starts libomp's threads, which would otherwise count towards the kernel's time.
pub fn warm_up() {
    extern "C" fn nothing() {}
    if let Ok(omp) = Libomp::find() {
        // SAFETY: the region's body takes no arguments.
        unsafe { (omp.__kmpc_fork_call)(&OWN_LOCATION, 0, nothing) }
    }
}

extern "C" fn push_num_teams(_: &Ident, _: i32, teams: i32, threads: i32) {
    let (Some(clauses), Ok(omp)) = (CLAUSES.get(), Libomp::find()) else { return };
    if clauses.teams.is_none() && teams > 0 {
        (omp.omp_set_num_teams)(teams);
    }
    if clauses.threads.is_none() && threads > 0 {
        (omp.omp_set_teams_thread_limit)(threads);
    }
}

extern "C" fn push_num_threads(_: &Ident, _: i32, _: i32) {}

pub fn replacement(name: &CStr) -> Option<usize> {
    let clauses = CLAUSES.get().filter(|&&clauses| clauses != Clauses::default())?;
    match name.to_bytes() {
        b"__kmpc_push_num_teams" => Some(push_num_teams as *const () as usize),
        b"__kmpc_push_num_threads" if clauses.threads.is_some() => {
            Some(push_num_threads as *const () as usize)
        }
        _ => None,
    }
}
