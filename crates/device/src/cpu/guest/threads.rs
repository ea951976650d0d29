//! The calls by which a kernel asks about its threads, or for more of them.

use std::ffi::{CStr, c_int};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use outboard_libomp::{Ident, Libomp};

use super::arguments::{restore_arguments, save_arguments};
use super::region::{
    CHANGES_SETTINGS, Forks, Outside, device_thread_limit, libomp, prepare, prepare_to_fork,
};
use super::teams;

extern "C" fn thread_num() -> c_int {
    prepare();
    (libomp().omp_get_thread_num)()
}

extern "C" fn num_threads() -> c_int {
    prepare();
    (libomp().omp_get_num_threads)()
}

extern "C" fn level() -> c_int {
    let (omp, outside) = Outside::current();
    (omp.omp_get_level)() - outside.levels
}

extern "C" fn active_level() -> c_int {
    let (omp, outside) = Outside::current();
    (omp.omp_get_active_level)() - outside.active_levels
}

extern "C" fn in_parallel() -> c_int {
    c_int::from(active_level() > 0)
}

extern "C" fn ancestor_thread_num(level: c_int) -> c_int {
    let (omp, outside) = Outside::current();
    if level < 0 { -1 } else { (omp.omp_get_ancestor_thread_num)(level.saturating_add(outside.levels)) }
}

extern "C" fn team_size(level: c_int) -> c_int {
    let (omp, outside) = Outside::current();
    if level < 0 { -1 } else { (omp.omp_get_team_size)(level.saturating_add(outside.levels)) }
}

extern "C" fn thread_limit() -> c_int {
    let omp = libomp();
    (omp.omp_get_thread_limit)().min(Outside::read(omp).thread_limit(omp)).min(teams::thread_limit())
}

/// Grants what the limit leaves of an explicit request for threads.
fn grant(requested: c_int) -> c_int {
    let (omp, outside) = Outside::current();
    Forks::note_need_for_team();
    // The host's own parallel regions must not make the kernel's first one count as nested.
    if outside.active_levels > 0 && (omp.omp_get_max_active_levels)() <= outside.active_levels {
        (omp.omp_set_max_active_levels)(outside.active_levels + 1);
    }
    let limit =
        (device_thread_limit() / outside.width).min(outside.thread_limit(omp)).min(teams::thread_limit());
    let share = match (omp.omp_get_active_level)() - outside.active_levels {
        0 => limit,
        1 if (omp.omp_get_num_threads)() > 1 => limit / (omp.omp_get_num_threads)(),
        _ => 1,
    };
    requested.min(share.max(1))
}

extern "C" fn set_num_threads(requested: c_int) {
    (libomp().omp_set_num_threads)(grant(requested));
}

pub extern "C" fn push_num_threads(location: &Ident, thread: i32, requested: i32) {
    // SAFETY: the kernel's own call, with a smaller number.
    unsafe { (libomp().__kmpc_push_num_threads)(location, thread, grant(requested)) }
}

/// Defines `forwarder`, which gives for each name a function that prepares and then jumps to
/// libomp's. They are written in assembly because the fork calls are variadic.
macro_rules! forwarders {
    ($($prepare:ident: $($name:ident)*;)*) => {
        fn forwarder(omp: &Libomp, name: &CStr) -> Option<usize> {
            $($(if name.to_bytes() == stringify!($name).as_bytes() {
                static ORIGINAL: AtomicUsize = AtomicUsize::new(0);
                #[unsafe(naked)]
                unsafe extern "C" fn forward() {
                    std::arch::naked_asm!(
                        save_arguments!(),
                        "call {prepare}",
                        restore_arguments!(),
                        "jmp [rip + {original}]",
                        prepare = sym $prepare,
                        original = sym ORIGINAL,
                    )
                }
                ORIGINAL.store(omp.address(name)?, Relaxed);
                return Some(forward as *const () as usize);
            })*)*
            None
        }
    };
}

// Every construct starts with one of the first three, or forks a league. The ends of loops are
// where a measurement sees the team.
forwarders! {
    prepare_to_fork: __kmpc_fork_call __kmpc_fork_call_if;
    prepare: __kmpc_global_thread_num __kmpc_for_static_fini __kmpc_dispatch_deinit omp_get_max_threads
        omp_set_dynamic omp_set_nested omp_set_max_active_levels omp_set_schedule omp_set_default_allocator;
}

pub fn replacement(omp: &Libomp, name: &CStr) -> Option<usize> {
    let own: Option<*const ()> = match name.to_bytes() {
        b"omp_get_thread_num" => Some(thread_num as _),
        b"omp_get_num_threads" => Some(num_threads as _),
        b"omp_get_level" => Some(level as _),
        b"omp_get_active_level" => Some(active_level as _),
        b"omp_in_parallel" => Some(in_parallel as _),
        b"omp_get_ancestor_thread_num" => Some(ancestor_thread_num as _),
        b"omp_get_team_size" => Some(team_size as _),
        b"omp_get_thread_limit" => Some(thread_limit as _),
        b"omp_set_num_threads" => Some(set_num_threads as _),
        b"__kmpc_push_num_threads" => Some(push_num_threads as _),
        _ => None,
    };
    let address = own.map(|function| function as usize).or_else(|| forwarder(omp, name))?;
    if name.to_bytes().starts_with(b"omp_set_") {
        CHANGES_SETTINGS.store(true, Relaxed);
    }
    Some(address)
}
