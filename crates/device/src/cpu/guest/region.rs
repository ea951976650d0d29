//! Gives a kernel an initial thread of its own, and a thread limit.
//!
//! To libomp a kernel is more code on the launching thread: its loops and barriers would bind to
//! that thread's team, and its settings would outlast it. Running it in a serialised parallel region
//! cures both. That costs more than a whole launch, so the region opens only when the kernel first
//! calls libomp, and only if it is needed.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed};

use outboard_libomp::{Libomp, OWN_LOCATION};

use super::grid;
use crate::Launch;
use crate::cpu::{call, machine};

static THREAD_LIMIT: AtomicI32 = AtomicI32::new(1);
/// Whether any image can change the settings of the thread that runs it.
pub(super) static CHANGES_SETTINGS: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// Not a kernel's initial thread, or one that needs no region.
    Plain,
    /// In a kernel that has not called libomp yet. Its league takes the launch.
    Undecided(Option<*const Launch>),
    Isolated(Isolation),
}

thread_local! {
    static STATE: Cell<State> = const { Cell::new(State::Plain) };
    pub static FORKS: Cell<Forks> = const { Cell::new(Forks { count: 0, keep_their_teams: false }) };
}

/// The parallel regions that kernels have begun on a thread.
#[derive(Clone, Copy, Default)]
pub struct Forks {
    pub count: u32,
    /// Whether any asked for a number of threads, or had a reduction, whose rounding depends on that number.
    pub keep_their_teams: bool,
}

impl Forks {
    pub fn note_need_for_team() {
        FORKS.set(Self { keep_their_teams: true, ..FORKS.get() });
    }
}

pub fn set_thread_limit(limit: u32) {
    THREAD_LIMIT.store(limit.min(i32::MAX as u32) as i32, Relaxed);
}

pub fn device_thread_limit() -> i32 {
    THREAD_LIMIT.load(Relaxed)
}

/// Runs a kernel on this thread, and tells whether it called libomp.
///
/// # Safety
/// As for [`call::kernel`].
#[inline]
pub unsafe fn run(launch: &Launch) -> bool {
    // One lookup of the thread's variable, with no closure that might not be inlined.
    // SAFETY: it has no destructor, so it lasts as long as this thread.
    let state = unsafe { &*STATE.with(std::ptr::from_ref) };
    let outer = state.replace(State::Undecided(Some(launch)));
    // SAFETY: passed on from the caller.
    unsafe { call::kernel(launch) };
    let last = state.replace(outer);
    if let State::Isolated(isolation) = last {
        isolation.end();
    }
    !matches!(last, State::Undecided(_))
}

/// The launch whose kernel this thread has just entered, the first time that it asks.
pub fn take_launch() -> Option<*const Launch> {
    let State::Undecided(launch) = STATE.get() else { return None };
    STATE.set(State::Undecided(None));
    launch
}

pub fn libomp() -> &'static Libomp {
    Libomp::find().expect("an image is loaded only after libomp was found")
}

pub fn thread(omp: &Libomp) -> i32 {
    (omp.__kmpc_global_thread_num)(&OWN_LOCATION)
}

/// Runs before each call whose effect depends on the calling thread's team or settings.
#[inline]
pub extern "C" fn prepare() {
    if STATE.with(|state| matches!(state.get(), State::Undecided(_))) {
        decide();
    }
    grid::sample();
}

#[inline(never)]
fn decide() {
    let omp = libomp();
    let needed = CHANGES_SETTINGS.load(Relaxed)
        || (omp.omp_get_level)() > 0
        || (omp.omp_get_max_threads)() > THREAD_LIMIT.load(Relaxed);
    STATE.set(if needed { State::Isolated(Isolation::begin(Width::AsAsked)) } else { State::Plain });
}

pub extern "C" fn prepare_to_fork() {
    prepare();
    FORKS.with(|forks| forks.update(|seen| Forks { count: seen.count.saturating_add(1), ..seen }));
}

/// A serialised parallel region that this thread has opened.
#[derive(Clone, Copy, PartialEq)]
struct Isolation {
    /// Inside another serialised region, libomp does not restore this setting.
    default_device: c_int,
}

impl Isolation {
    fn begin(own: Width) -> Self {
        let omp = libomp();
        let default_device = (omp.omp_get_default_device)();
        let threads = (omp.omp_get_max_threads)().min(THREAD_LIMIT.load(Relaxed));
        let width = Outside::read(omp).width.saturating_mul((omp.omp_get_num_threads)());
        // SAFETY: `end` closes the region.
        unsafe { (omp.__kmpc_serialized_parallel)(&OWN_LOCATION, thread(omp)) };
        Outside { levels: (omp.omp_get_level)(), active_levels: (omp.omp_get_active_level)(), width, own }
            .publish(omp);
        // A list in OMP_NUM_THREADS moves on by one with each level.
        if (omp.omp_get_max_threads)() != threads {
            (omp.omp_set_num_threads)(threads);
        }
        Self { default_device }
    }

    fn end(self) {
        let omp = libomp();
        // SAFETY: `begin` opened the region on this thread, and the kernel has closed its own.
        unsafe { (omp.__kmpc_end_serialized_parallel)(&OWN_LOCATION, thread(omp)) };
        (omp.omp_set_default_device)(self.default_device);
    }
}

/// How many threads a team may have, within the device's limit.
#[derive(Clone, Copy, PartialEq)]
pub enum Width {
    AsAsked,
    /// Code for GPUs asks for hundreds of threads in a team, and takes what it gets.
    Cores,
}

/// Runs the body of a team as the only one on its thread. libomp shares out `distribute` loops among the
/// threads of the region around the current one.
pub fn as_only_team(width: Width, body: impl FnOnce()) {
    let isolation = Isolation::begin(width);
    body();
    isolation.end();
}

/// The parallel regions around a kernel, which it must not see.
///
/// Every thread of the kernel needs this. It travels in the default-device setting, which new threads
/// inherit and which has no meaning inside a target region.
pub struct Outside {
    pub levels: c_int,
    pub active_levels: c_int,
    /// The size of the host team, each of whose threads may be running such a kernel.
    pub width: c_int,
    /// Of the kernel's own team.
    own: Width,
}

impl Outside {
    const MARK: c_int = 1 << 30;

    fn publish(&self, omp: &Libomp) {
        let [levels, active_levels] = [self.levels, self.active_levels].map(|count| count.min(0xff));
        let own = c_int::from(self.own == Width::Cores);
        (omp.omp_set_default_device)(
            Self::MARK | own << 29 | self.width.min(0x1fff) << 16 | levels << 8 | active_levels,
        );
    }

    pub fn read(omp: &Libomp) -> Self {
        let packed = (omp.omp_get_default_device)().saturating_sub(Self::MARK).max(0);
        let own = if packed >> 29 == 1 { Width::Cores } else { Width::AsAsked };
        Self {
            levels: packed >> 8 & 0xff,
            active_levels: packed & 0xff,
            width: (packed >> 16 & 0x1fff).max(1),
            own,
        }
    }

    pub fn thread_limit(&self, omp: &Libomp) -> c_int {
        match self.own {
            Width::AsAsked => THREAD_LIMIT.load(Relaxed),
            Width::Cores => {
                THREAD_LIMIT.load(Relaxed).min((omp.omp_get_max_threads)().max(machine::cores() as c_int))
            }
        }
    }

    pub fn current() -> (&'static Libomp, Self) {
        prepare();
        (libomp(), Self::read(libomp()))
    }
}
