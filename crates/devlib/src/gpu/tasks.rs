//! Tasks. Each runs at once on the thread that makes it, which satisfies every dependence and wait.

use super::allocators::required;
use super::state::{Settings, task_kind};
use crate::{Opaque, allocation, export};

type Entry = unsafe extern "C" fn(thread: i32, task: *mut Task) -> i32;
/// Constructs a copy's private variables, and tells it whether it has a loop's last iteration.
type Duplicate = unsafe extern "C" fn(copy: *mut Task, pattern: *mut Task, is_last: i32);

const FINAL: u32 = 2;
const HAS_DESTRUCTORS: u32 = 8;
const BY_GRAIN_SIZE: i32 = 1;
const BY_NUMBER: i32 = 2;

/// The start of a task, as the compiler lays it out. Its private and then its shared variables follow.
#[repr(C)]
struct Task {
    shared: Opaque,
    entry: Entry,
    part: i32,
    destructors: Entry,
}

/// Stands before each task. Its size keeps any private variable aligned.
#[repr(C, align(64))]
struct Preamble {
    bytes: usize,
    flags: u32,
    /// An untied task goes on to its next part by submitting itself.
    is_running: bool,
    outer: Settings,
}

unsafe fn preamble<'a>(task: *mut Task) -> &'a mut Preamble {
    // SAFETY: the caller's task comes from `__kmpc_omp_task_alloc`.
    unsafe { &mut *task.cast::<Preamble>().sub(1) }
}

unsafe fn begin(task: *mut Task) {
    // SAFETY: passed on from the caller.
    let preamble = unsafe { preamble(task) };
    preamble.is_running = true;
    task_kind::set(task_kind::get().max(if preamble.flags & FINAL != 0 { 2 } else { 1 }));
}

unsafe fn discard(thread: i32, task: *mut Task) {
    // SAFETY: the caller's task is over.
    unsafe {
        if preamble(task).flags & HAS_DESTRUCTORS != 0 {
            ((*task).destructors)(thread, task);
        }
        allocation::release(task.cast::<Preamble>().sub(1).cast());
    }
}

/// A loop's task, over the iterations from `lower` to `upper`.
struct Pattern {
    task: *mut Task,
    lower: *mut u64,
    upper: *mut u64,
    step: i64,
    duplicate: Option<Duplicate>,
}

impl Pattern {
    unsafe fn run_part(&self, thread: i32, start: u64, length: u64, is_last: bool) {
        // SAFETY: the bounds and the shared variables lie within the task, and so within its copy.
        unsafe {
            let bytes = preamble(self.task).bytes;
            let block = required(bytes);
            block.copy_from_nonoverlapping(self.task.cast::<Preamble>().sub(1).cast(), bytes);
            let copy = block.cast::<Preamble>().add(1).cast::<Task>();
            let moved =
                |place: Opaque| block.add(size_of::<Preamble>()).offset(place.offset_from(self.task.cast()));
            let iteration = |index: u64| (*self.lower).wrapping_add(index.wrapping_mul(self.step as u64));
            (*copy).shared = moved((*self.task).shared);
            *moved(self.lower.cast()).cast() = iteration(start);
            *moved(self.upper.cast()).cast() = iteration(start + length - 1);
            if let Some(duplicate) = self.duplicate {
                duplicate(copy, self.task, is_last.into());
            }
            __kmpc_omp_task(core::ptr::null_mut(), thread, copy);
        }
    }

    unsafe fn run(&self, thread: i32, division: i32, amount: u64, is_strict: bool) {
        // SAFETY: passed on from the caller.
        unsafe {
            let span = (*self.upper).wrapping_sub(*self.lower) as i64;
            let (trips, amount) = (
                span.checked_div_euclid(self.step).map_or(0, |steps| (steps + 1).max(0) as u64),
                amount.max(1),
            );
            let tasks = match division {
                BY_GRAIN_SIZE => (trips / amount).max(1),
                BY_NUMBER => amount,
                _ => 1,
            };
            let (mut start, mut left) = (0, tasks);
            while start < trips {
                let even = (trips - start).div_ceil(left.max(1));
                let length =
                    if is_strict && division == BY_GRAIN_SIZE { amount.min(trips - start) } else { even };
                self.run_part(thread, start, length, start + length == trips);
                (start, left) = (start + length, left.saturating_sub(1));
            }
            discard(thread, self.task);
        }
    }
}

export! {
    fn __kmpc_omp_task_alloc(_: Opaque, _: i32, flags: u32, own_bytes: usize, shared_bytes: usize, entry: Entry) -> *mut Task {
        let shared_at = own_bytes.next_multiple_of(8);
        let bytes = size_of::<Preamble>() + shared_at + shared_bytes;
        let block = required(bytes).cast::<Preamble>();
        block.write(Preamble { bytes, flags, is_running: false, outer: Settings::current() });
        let task = block.add(1).cast::<Task>();
        ((*task).shared, (*task).entry, (*task).part) = (task.cast::<u8>().add(shared_at), entry, 0);
        task
    }

    fn __kmpc_omp_task(_: Opaque, thread: i32, task: *mut Task) -> i32 {
        if preamble(task).is_running {
            return ((*task).entry)(thread, task);
        }
        begin(task);
        ((*task).entry)(thread, task);
        preamble(task).outer.restore();
        discard(thread, task);
        0
    }

    fn __kmpc_omp_task_with_deps(location: Opaque, thread: i32, task: *mut Task, _: i32, _: Opaque, _: i32, _: Opaque) -> i32 {
        __kmpc_omp_task(location, thread, task)
    }

    fn __kmpc_omp_task_begin_if0(_: Opaque, _: i32, task: *mut Task) { begin(task) }

    fn __kmpc_omp_task_complete_if0(_: Opaque, thread: i32, task: *mut Task) {
        preamble(task).outer.restore();
        discard(thread, task);
    }

    fn __kmpc_taskloop(
        _: Opaque, thread: i32, task: *mut Task, _: i32, lower: *mut u64, upper: *mut u64, step: i64,
        _: i32, division: i32, amount: u64, duplicate: Option<Duplicate>,
    ) {
        Pattern { task, lower, upper, step, duplicate }.run(thread, division, amount, false);
    }

    fn __kmpc_taskloop_5(
        _: Opaque, thread: i32, task: *mut Task, _: i32, lower: *mut u64, upper: *mut u64, step: i64,
        _: i32, division: i32, amount: u64, is_strict: i32, duplicate: Option<Duplicate>,
    ) {
        Pattern { task, lower, upper, step, duplicate }.run(thread, division, amount, is_strict != 0);
    }

    fn omp_in_final() -> i32 { (task_kind::get() == 2).into() }
    fn omp_in_explicit_task() -> i32 { (task_kind::get() != 0).into() }
    fn omp_get_max_task_priority() -> i32 { 0 }

    fn __kmpc_omp_taskwait(_: Opaque, _: i32) -> i32 { 0 }
    fn __kmpc_omp_taskyield(_: Opaque, _: i32, _: i32) -> i32 { 0 }
    fn __kmpc_omp_wait_deps(_: Opaque, _: i32, _: i32, _: Opaque, _: i32, _: Opaque) {}
    fn __kmpc_omp_taskwait_deps_51(_: Opaque, _: i32, _: i32, _: Opaque, _: i32, _: Opaque, _: i32) {}
    fn __kmpc_omp_reg_task_with_affinity(_: Opaque, _: i32, _: *mut Task, _: i32, _: Opaque) -> i32 { 0 }
    fn __kmpc_taskgroup(_: Opaque, _: i32) {}
    fn __kmpc_end_taskgroup(_: Opaque, _: i32) {}

    // A group's tasks run one after another on one thread, so they can all use its own variable.
    fn __kmpc_task_reduction_get_th_data(_: i32, _: Opaque, variable: Opaque) -> Opaque { variable }
    fn __kmpc_taskred_init(_: i32, _: i32, items: Opaque) -> Opaque { items }
    fn __kmpc_taskred_modifier_init(_: Opaque, _: i32, _: i32, _: i32, items: Opaque) -> Opaque { items }
    fn __kmpc_task_reduction_modifier_fini(_: Opaque, _: i32, _: i32) {}
}
