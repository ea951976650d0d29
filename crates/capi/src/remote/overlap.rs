//! Lets more `nowait` constructs be under way than libomp has helper threads, of which seven run tasks.
//!
//! The first few keep their helper. Each further one moves to a thread of its own and leaves a handle
//! in its task. libomp then keeps the task unfinished, and asks about the handle until it is cleared.

use std::ffi::{CStr, c_void};
use std::mem::take;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, OnceLock};
use std::time::Duration;

use outboard_device::NETWORK;
use outboard_libomp::OWN_LOCATION;
use outboard_mpi::Crew;
use outboard_runtime::event::{Activity, Kind};
use outboard_runtime::report::Origin;
use outboard_runtime::{Construct, Error, MapFlags, Result, Runtime, Workspace, set_caller};

use super::lane::Lane;
use crate::failure::fatal;
use crate::{libomp, ompt};

const MOST_HELPERS_KEPT: usize = 4;
/// A device gains nothing from more constructs at once, and each thread makes all others slower.
const MOST_THREADS_OF_A_DEVICE: usize = 64;
const MOST_THREADS: usize = 2 * Runtime::MAX_DEVICES;
const STACK_BYTES: usize = 1 << 20;
/// A new task may wait this long for a helper, or longer by the share of each that is under way.
const REST: Duration = Duration::from_micros(500);
const REST_FOR_EACH: Duration = Duration::from_micros(1);
/// With more under way, asking about all of them whenever one ends would take the cores that they need.
const FEW: usize = 64;

struct Means {
    crew: Crew,
    /// By device, in the order of their fabrics' numbers.
    lanes: Vec<Lane>,
    has_task_team: extern "C" fn(i32) -> bool,
    handle_of_task: extern "C" fn(i32) -> *mut *const AtomicBool,
    /// libomp runs the destructors of a task's C++ objects each time that it puts the task aside.
    may_have_destructors: bool,
}

static MEANS: OnceLock<Means> = OnceLock::new();
static HELPERS_KEPT: AtomicUsize = AtomicUsize::new(0);

struct Round {
    under_way: usize,
    /// The queries since there was last a reason to ask about every task.
    in_vain: usize,
    resting: usize,
}

impl Round {
    fn note_end(&mut self) {
        if self.under_way <= FEW {
            self.in_vain = 0;
            // Waking nobody would still be a system call.
            if self.resting > 0 {
                ENDED.notify_all();
            }
        }
    }
}

static ROUND: Mutex<Round> = Mutex::new(Round { under_way: 0, in_vain: 0, resting: 0 });
static ENDED: Condvar = Condvar::new();

/// To be asked before MPI is loaded, which may bring in C++ of its own.
pub fn program_has_cpp() -> bool {
    // SAFETY: it only looks for a name.
    !unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"__gxx_personality_v0".as_ptr()) }.is_null()
}

pub fn prepare(devices: usize, has_cpp: bool) {
    let lane = |_| Lane::new(MOST_THREADS_OF_A_DEVICE.min(MOST_THREADS / devices));
    let find = |name: &CStr| libomp().address(name);
    let functions = find(c"__kmpc_omp_has_task_team").zip(find(c"__kmpc_omp_get_target_async_handle_ptr"));
    let Some((has_task_team, handle_of_task)) = functions else { return };
    // SAFETY: the signatures are libomp's.
    MEANS.get_or_init(|| unsafe {
        Means {
            crew: Crew::new(STACK_BYTES),
            lanes: (0..devices).map(lane).collect(),
            has_task_team: std::mem::transmute::<usize, extern "C" fn(i32) -> bool>(has_task_team),
            handle_of_task: std::mem::transmute::<usize, extern "C" fn(i32) -> *mut *const AtomicBool>(
                handle_of_task,
            ),
            may_have_destructors: has_cpp,
        }
    });
}

/// Carries out a `nowait` construct whose clauses are in the workspace, or starts it.
#[cold]
#[inline(never)]
pub fn run(
    construct: Construct<'static>,
    workspace: &mut Workspace,
    work: impl FnOnce(Construct<'static>, &mut Workspace) -> Result<()> + Send + 'static,
) -> Result<()> {
    let thread = (libomp().__kmpc_global_thread_num)(&OWN_LOCATION);
    let has_objects = || workspace.clauses.items.iter().any(|item| item.has(MapFlags::PRIVATE));
    // A tool's callbacks ask libomp about the calling thread.
    let means = MEANS.get().filter(|means| {
        (means.has_task_team)(thread)
            && !(means.may_have_destructors && has_objects())
            && !ompt::is_attached()
    });
    let handle = means.map_or(std::ptr::null_mut(), |means| (means.handle_of_task)(thread));
    let is_short_of_helpers = HELPERS_KEPT.fetch_add(1, Relaxed) >= MOST_HELPERS_KEPT;
    let Some(means) = means.filter(|_| is_short_of_helpers && !handle.is_null()) else {
        let outcome = work(construct, workspace);
        HELPERS_KEPT.fetch_sub(1, Relaxed);
        return outcome;
    };
    HELPERS_KEPT.fetch_sub(1, Relaxed);

    let (clauses, has_ended) = (take(&mut workspace.clauses), Arc::new(AtomicBool::new(false)));
    let caller = Activity::new(Kind::Target, None, construct.source(), true).caller;
    // SAFETY: it is the running task's slot, which libomp reads when the task's body has returned.
    unsafe { *handle = Arc::into_raw(Arc::clone(&has_ended)) };
    let mut round = ROUND.lock().unwrap();
    (round.under_way, round.in_vain) = (round.under_way + 1, 0);
    drop(round);
    let carry_out = move |workspace: &mut Workspace| {
        set_caller(caller);
        workspace.clauses = clauses;
        work(construct, workspace).unwrap_or_else(|error| {
            fatal(Origin::Construct(construct.source()), Some(construct.context()), &error)
        });
        let mut round = ROUND.lock().unwrap();
        has_ended.store(true, Relaxed);
        round.note_end();
    };
    let lane = &means.lanes[(construct.context().info().fabric ^ NETWORK) as usize];
    lane.start(&means.crew, Box::new(carry_out))
        .map_err(|cause| Error::misuse(format!("no thread can be started for a nowait construct: {cause}")))
}

/// libomp calls this in place of an unfinished task's body.
///
/// # Safety
/// The slot holds a handle from [`run`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_target_nowait_query(slot: &mut *const c_void) {
    // SAFETY: passed on from the caller.
    let Some(has_ended) = (unsafe { slot.cast::<AtomicBool>().as_ref() }) else { return };
    let mut round = ROUND.lock().unwrap();
    round.in_vain += 1;
    // Each task has probably been asked about, so there is nothing to do until one ends.
    if !has_ended.load(Relaxed) && round.in_vain > 2 * round.under_way {
        let rest = REST.max(REST_FOR_EACH * round.under_way as u32);
        round.resting += 1;
        round = ENDED.wait_timeout(round, rest).unwrap().0;
        round.resting -= 1;
        if round.under_way > FEW && round.in_vain > 2 * round.under_way {
            round.in_vain = 0;
        }
    }
    if has_ended.load(Relaxed) {
        round.under_way -= 1;
        round.note_end();
        // SAFETY: the slot owned one count.
        drop(unsafe { Arc::from_raw(std::mem::replace(slot, std::ptr::null()).cast::<AtomicBool>()) });
    }
}
