//! Runs a loop kernel as one team of one thread, without libomp.
//!
//! Even a serial parallel region takes longer than a short loop, and a helper thread must not enter one.
//! So the calls that such a loop makes are answered here. That is sound only while no image imports any
//! other call that depends on the thread's team.

use std::cell::Cell;
use std::ffi::{CStr, c_int};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed};

use super::arguments::{restore_arguments, save_arguments};
use super::{fortran, region, teams};
use crate::Launch;
use crate::cpu::call;

const OPENMP_PREFIXES: [&str; 5] = ["__kmpc_", "kmp_", "omp_", "ompx_", "__outboard_"];
/// Calls whose effect is the same in any team.
const TEAMLESS: &str = "__kmpc_critical __kmpc_critical_with_hint __kmpc_end_critical __kmpc_flush \
    __kmpc_alloc __kmpc_aligned_alloc __kmpc_realloc __kmpc_free omp_alloc omp_free omp_get_default_allocator \
    omp_get_default_device omp_get_device_num omp_get_initial_device omp_get_num_devices omp_is_initial_device \
    omp_get_num_procs omp_get_wtick omp_get_wtime \
    omp_init_lock omp_destroy_lock omp_set_lock omp_test_lock omp_unset_lock";

static IS_SOUND: AtomicBool = AtomicBool::new(true);
/// While it is 0, a call need not look at its thread.
static RUNNING: AtomicU32 = AtomicU32::new(0);

thread_local! {
    static IS_SOLO: Cell<bool> = const { Cell::new(false) };
    /// The bounds and step of a loop with a dynamic schedule, until they are taken.
    static CHUNK: Cell<Option<[i128; 3]>> = const { Cell::new(None) };
}

pub fn suits(launch: &Launch) -> bool {
    let has_one_team =
        launch.teams[0] == 1 || (launch.teams[0] == 0 && (region::libomp().omp_get_max_teams)() <= 1);
    IS_SOUND.load(Relaxed) && launch.trip_count > 0 && has_one_team
}

/// # Safety
/// As for [`call::kernel`].
pub unsafe fn run(launch: &Launch) {
    RUNNING.fetch_add(1, Relaxed);
    let outer = IS_SOLO.replace(true);
    // SAFETY: passed on from the caller.
    unsafe { call::kernel(launch) };
    IS_SOLO.set(outer);
    RUNNING.fetch_sub(1, Relaxed);
}

extern "C" fn is_solo() -> bool {
    IS_SOLO.get()
}

extern "C" fn constant<const VALUE: c_int>() -> c_int {
    VALUE
}

extern "C" fn thread() -> i32 {
    region::thread(region::libomp())
}

#[unsafe(naked)]
unsafe extern "C" fn fork() {
    unsafe extern "C" fn run(_: usize, count: u32, body: u64, registers: &[u64; 3], stack: *const u64) {
        // SAFETY: the kernel passed `count` words for the body.
        unsafe { call::microtask(body, [thread(), 0], call::fork_words(count, registers, stack)) }
    }
    std::arch::naked_asm!(
        ".cfi_startproc",
        "push r9; push r8; push rcx",
        ".cfi_adjust_cfa_offset 24",
        "mov rcx, rsp",
        "lea r8, [rsp + 32]",
        "call {run}",
        "add rsp, 24",
        ".cfi_adjust_cfa_offset -24",
        "ret",
        ".cfi_endproc",
        run = sym run,
    )
}

extern "C" fn only_team() -> u64 {
    fortran::ONLY_TEAM
}

unsafe extern "C" fn fortran_fork(_: usize, _threads: c_int, body: u64, words: *const u64, count: usize) {
    // SAFETY: the kernel passed `count` words for the body.
    unsafe { call::microtask(body, [thread(), 0], (0..count).map(|index| *words.add(index))) }
}

/// The type of a loop's bounds.
trait Index: Copy + Into<i128> {
    type Step: Copy + Into<i128>;
    fn wrap(value: i128) -> Self;
}

macro_rules! indices {
    ($($index:ty: $step:ty),*) => {$(
        impl Index for $index {
            type Step = $step;
            fn wrap(value: i128) -> Self {
                value as Self
            }
        }
    )*};
}

indices!(i32: i32, u32: i32, i64: i64, u64: i64);

fn has_trips([lower, upper, step]: [i128; 3]) -> bool {
    (upper - lower) * step.signum() >= 0
}

/// Leaves the bounds whole, with a stride that leads past them.
extern "C" fn static_init<I: Index>(
    _location: usize,
    _thread: i32,
    _schedule: i32,
    is_last: Option<&mut i32>,
    lower: &I,
    upper: &I,
    stride: &mut I,
    step: I::Step,
) {
    let all @ [lower, upper, step] = [(*lower).into(), (*upper).into(), step.into()];
    is_last.into_iter().for_each(|is_last| *is_last = has_trips(all).into());
    *stride = I::wrap(if has_trips(all) { upper - lower + step.signum() } else { step });
}

extern "C" fn dispatch_init<I: Index>(_: usize, _: i32, _schedule: i32, lower: I, upper: I, step: I::Step) {
    CHUNK.set(Some([lower.into(), upper.into(), step.into()]).filter(|&all| has_trips(all)));
}

extern "C" fn dispatch_next<I: Index>(
    _location: usize,
    _thread: i32,
    is_last: Option<&mut i32>,
    lower: &mut I,
    upper: &mut I,
    step: &mut I,
) -> i32 {
    let Some(chunk) = CHUNK.take() else { return 0 };
    [*lower, *upper, *step] = chunk.map(I::wrap);
    is_last.into_iter().for_each(|is_last| *is_last = 1);
    1
}

macro_rules! answers {
    ($($answer:path: $($name:ident)*;)*) => {
        /// Gives what images call for `name`: its answer here in a solo kernel, and `usual` in any other.
        pub fn in_front_of(name: &CStr, usual: impl FnOnce() -> Option<usize>) -> Option<usize> {
            let name = name.to_str().ok()?;
            $($(if name == stringify!($name) {
                static USUAL: AtomicUsize = AtomicUsize::new(0);
                #[unsafe(naked)]
                unsafe extern "C" fn choose() {
                    std::arch::naked_asm!(
                        "cmp dword ptr [rip + {running}], 0",
                        "je 2f",
                        save_arguments!(),
                        "call {is_solo}",
                        "test al, al",
                        restore_arguments!(),
                        "jnz {answer}",
                        "2:",
                        "jmp [rip + {usual}]",
                        running = sym RUNNING,
                        is_solo = sym is_solo,
                        answer = sym $answer,
                        usual = sym USUAL,
                    )
                }
                USUAL.store(usual()?, Relaxed);
                return Some(choose as *const () as usize);
            })*)*
            let is_openmp = OPENMP_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
            if is_openmp && !TEAMLESS.split(' ').any(|teamless| teamless == name) {
                IS_SOUND.store(false, Relaxed);
            }
            None
        }
    };
}

answers! {
    thread: __kmpc_global_thread_num;
    fork: __kmpc_fork_teams __kmpc_fork_call;
    constant::<{ fortran::RUN_THE_KERNEL }>: __outboard_start_league;
    only_team: __outboard_team;
    fortran_fork: __outboard_parallel;
    constant::<0>: omp_get_thread_num omp_get_team_num
        __kmpc_push_num_teams __kmpc_push_num_threads __kmpc_push_proc_bind
        __kmpc_serialized_parallel __kmpc_end_serialized_parallel __kmpc_barrier
        __kmpc_for_static_fini __kmpc_dispatch_deinit __kmpc_end_reduce __kmpc_end_reduce_nowait
        __kmpc_end_single __kmpc_end_master __kmpc_copyprivate;
    constant::<1>: omp_get_num_threads omp_get_max_threads omp_get_num_teams __kmpc_single __kmpc_master;
    constant::<{ teams::COMBINE }>: __kmpc_reduce __kmpc_reduce_nowait;
    static_init::<i32>: __kmpc_for_static_init_4;
    static_init::<u32>: __kmpc_for_static_init_4u;
    static_init::<i64>: __kmpc_for_static_init_8;
    static_init::<u64>: __kmpc_for_static_init_8u;
    dispatch_init::<i32>: __kmpc_dispatch_init_4;
    dispatch_init::<u32>: __kmpc_dispatch_init_4u;
    dispatch_init::<i64>: __kmpc_dispatch_init_8;
    dispatch_init::<u64>: __kmpc_dispatch_init_8u;
    dispatch_next::<i32>: __kmpc_dispatch_next_4;
    dispatch_next::<u32>: __kmpc_dispatch_next_4u;
    dispatch_next::<i64>: __kmpc_dispatch_next_8;
    dispatch_next::<u64>: __kmpc_dispatch_next_8u;
}
