//! Gives a kernel an initial thread of its own, and a thread limit.
//!
//! To libomp a kernel is more code on the launching thread: its loops and barriers would bind to
//! that thread's team, and its settings would outlast it. Running it in a serialised parallel region
//! cures both. That costs more than a whole launch, so the region opens only when the kernel first
//! calls libomp, and only if it is needed.

use std::cell::Cell;
use std::ffi::{CStr, c_int};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize, Ordering::Relaxed};

use outboard_libomp::{Ident, Libomp, OWN_LOCATION};

use super::{fortran, grid};
use crate::Launch;
use crate::cpu::call;

static THREAD_LIMIT: AtomicI32 = AtomicI32::new(1);
/// Whether any image can change the settings of the thread that runs it.
static CHANGES_SETTINGS: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// Not a kernel's initial thread, or one that needs no region.
    Plain,
    /// In a kernel that has not called libomp yet. One from flang takes the launch.
    Undecided(Option<*const Launch>),
    Isolated(Isolation),
}

thread_local!(static STATE: Cell<State> = const { Cell::new(State::Plain) });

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
pub extern "C" fn prepare() {
    if let State::Undecided(_) = STATE.get() {
        let omp = libomp();
        let needed = CHANGES_SETTINGS.load(Relaxed)
            || (omp.omp_get_level)() > 0
            || (omp.omp_get_max_threads)() > THREAD_LIMIT.load(Relaxed);
        STATE.set(if needed { State::Isolated(Isolation::begin()) } else { State::Plain });
    }
    grid::sample();
}

/// A serialised parallel region that this thread has opened.
#[derive(Clone, Copy, PartialEq)]
struct Isolation {
    /// Inside another serialised region, libomp does not restore this setting.
    default_device: c_int,
}

impl Isolation {
    fn begin() -> Self {
        let omp = libomp();
        let default_device = (omp.omp_get_default_device)();
        let threads = (omp.omp_get_max_threads)().min(THREAD_LIMIT.load(Relaxed));
        let width = Outside::read(omp).width.saturating_mul((omp.omp_get_num_threads)());
        // SAFETY: `end` closes the region.
        unsafe { (omp.__kmpc_serialized_parallel)(&OWN_LOCATION, thread(omp)) };
        Outside { levels: (omp.omp_get_level)(), active_levels: (omp.omp_get_active_level)(), width }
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

/// Runs the body of a league's only team. libomp shares out `distribute` loops among the threads of
/// the region around the current one, which after `prepare` is serial too.
pub fn as_only_team(body: impl FnOnce()) {
    let isolation = Isolation::begin();
    body();
    isolation.end();
}

/// The parallel regions around a kernel, which it must not see.
///
/// Every thread of the kernel needs this. It travels in the default-device setting, which new threads
/// inherit and which has no meaning inside a target region.
struct Outside {
    levels: c_int,
    active_levels: c_int,
    /// The size of the host team, each of whose threads may be running such a kernel.
    width: c_int,
}

impl Outside {
    const MARK: c_int = 1 << 30;
    const FIELD: c_int = 1 << 10;

    fn publish(&self, omp: &Libomp) {
        let fields = [self.levels, self.active_levels, self.width];
        let packed =
            fields.iter().fold(0, |packed, &field| packed * Self::FIELD + field.min(Self::FIELD - 1));
        (omp.omp_set_default_device)(Self::MARK + packed);
    }

    fn read(omp: &Libomp) -> Self {
        let packed = (omp.omp_get_default_device)().saturating_sub(Self::MARK).max(0);
        let field = |index| packed / Self::FIELD.pow(index) % Self::FIELD;
        Self { levels: field(2), active_levels: field(1), width: field(0).max(1) }
    }

    fn current() -> (&'static Libomp, Self) {
        prepare();
        (libomp(), Self::read(libomp()))
    }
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
    (libomp().omp_get_thread_limit)().min(THREAD_LIMIT.load(Relaxed)).min(fortran::thread_limit())
}

/// Grants what the limit leaves of an explicit request for threads.
fn grant(requested: c_int) -> c_int {
    let (omp, outside) = Outside::current();
    // The host's own parallel regions must not make the kernel's first one count as nested.
    if outside.active_levels > 0 && (omp.omp_get_max_active_levels)() <= outside.active_levels {
        (omp.omp_set_max_active_levels)(outside.active_levels + 1);
    }
    let share = match (omp.omp_get_active_level)() - outside.active_levels {
        0 => THREAD_LIMIT.load(Relaxed) / outside.width,
        1 if (omp.omp_get_num_threads)() > 1 => {
            THREAD_LIMIT.load(Relaxed) / outside.width / (omp.omp_get_num_threads)()
        }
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

/// Defines `forwarder`, which gives for each name a function that runs `prepare` and then jumps to
/// libomp's. They are written in assembly because the fork calls are variadic.
macro_rules! forwarders {
    ($($name:ident)*) => {
        fn forwarder(omp: &Libomp, name: &CStr) -> Option<usize> {
            $(if name.to_bytes() == stringify!($name).as_bytes() {
                static ORIGINAL: AtomicUsize = AtomicUsize::new(0);
                #[unsafe(naked)]
                unsafe extern "C" fn forward() {
                    std::arch::naked_asm!(
                        "push rdi; push rsi; push rdx; push rcx; push r8; push r9; push rax",
                        "call {prepare}",
                        "pop rax; pop r9; pop r8; pop rcx; pop rdx; pop rsi; pop rdi",
                        "jmp [rip + {original}]",
                        prepare = sym prepare,
                        original = sym ORIGINAL,
                    )
                }
                ORIGINAL.store(omp.address(name)?, Relaxed);
                return Some(forward as *const () as usize);
            })*
            None
        }
    };
}

// Every construct starts with one of the first three, or forks a league. The ends of loops are
// where a measurement sees the team.
forwarders! {
    __kmpc_global_thread_num __kmpc_fork_call __kmpc_fork_call_if
    omp_get_thread_num omp_get_num_threads omp_get_max_threads
    __kmpc_for_static_fini __kmpc_dispatch_deinit
    omp_set_dynamic omp_set_nested omp_set_max_active_levels omp_set_schedule omp_set_default_allocator
}

pub fn replacement(omp: &Libomp, name: &CStr) -> Option<usize> {
    let own: Option<*const ()> = match name.to_bytes() {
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
