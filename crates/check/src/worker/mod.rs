//! The worker's half of the checker: a CPU device whose memory is guarded and watched.

mod arena;
mod device;
mod faults;
mod globals;
mod validity;

use std::collections::BTreeSet;
use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY};
use outboard_device::cpu::CpuBackend;
use outboard_device::{Backend, Batch, Device, DeviceError, Op, Result, Route};
use outboard_shadow::watch::{Hooks, Watch};
use outboard_shadow::{ARMED, FLAGGED, PAGE, rearm, set_unwritten, unwritten_runs, written};
use outboard_worker::Socket;

use crate::folder::Folder;
use crate::stack::Locator;
use crate::talk::{Greeting, News, Question, WorkerFile, decode, encode};

const FIRST_STACK: usize = 8 << 20;
/// How many blocks of a usual size the program gets at once.
const STOCK: usize = 32;

static STATE: OnceLock<Mutex<State>> = OnceLock::new();
static WATCH: OnceLock<&Watch> = OnceLock::new();
static HOOKS: Hooks = Hooks {
    is_worker: true,
    suspect: faults::suspect,
    fault: faults::fatal,
    variable_at: globals::variable_at,
    overrun: faults::overrun,
};

struct State {
    arena: arena::Arena,
    /// The addresses of the pointers that the runtime has attached.
    attached: BTreeSet<usize>,
    /// The entry points of the kernels that are running.
    running: Vec<u64>,
    faults: faults::Faults,
    locator: Locator,
    last_faults: File,
}

fn state() -> MutexGuard<'static, State> {
    STATE.get().expect("`serve` comes first").lock().unwrap()
}

/// Runs the program's code. The program passes on what that prints, so none of it may stay in a buffer.
fn watched<T>(work: impl FnOnce() -> T) -> T {
    let watch = WATCH.get().expect("`serve` comes first");
    (watch.follow)();
    let outcome = work();
    (watch.leave)();
    // SAFETY: a null stream means all of them.
    unsafe { libc::fflush(std::ptr::null_mut()) };
    outcome
}

/// Serves one device until its program has gone.
pub fn serve(folder: &Folder, greeting: Greeting, socket: UnixStream) -> io::Result<()> {
    let Greeting { device, devices, thread_limit, .. } = greeting;
    let state = State {
        arena: arena::Arena::new(device, devices),
        attached: BTreeSet::new(),
        running: Vec::new(),
        faults: faults::Faults::default(),
        locator: Locator::new(find_file),
        last_faults: greeting.open(WorkerFile::LastFaults)?,
    };
    STATE.get_or_init(|| Mutex::new(state));
    let watch = folder.start_watch(&HOOKS).map_err(io::Error::other)?;
    WATCH.get_or_init(|| watch);
    // With no limit, the first thread's stack would grow down to any address of the program's own stack.
    let fence = (&raw const watch as usize - FIRST_STACK) / PAGE * PAGE;
    // SAFETY: nothing is replaced.
    unsafe { outboard_shadow::map(fence..fence + PAGE, libc::PROT_NONE, libc::MAP_FIXED_NOREPLACE)? };
    let cpu = CpuBackend::new(1, Some(thread_limit))
        .start()
        .remove(0)
        .map_err(|cpu| io::Error::other(cpu.reason))?;
    let device: Arc<dyn Device> = Arc::new(device::Guarded(cpu));
    let (transport, devices) = (Arc::new(Socket::new(socket)), vec![Arc::clone(&device)]);
    // SAFETY: a program that breaks the promises makes this process fault, which is what it is for.
    unsafe {
        outboard_worker::serve(transport, devices, Box::new(move |question| answer(&*device, question)))
    }
}

fn answer(device: &dyn Device, question: &[u8]) -> Result<Vec<u8>> {
    // SAFETY: as for the program's batches. What is copied here outlives the call.
    let run = |op| unsafe { device.run(&Batch { ops: vec![op], ..Batch::default() }) };
    match decode(question)? {
        Question::Share(path) => {
            let file = File::options().read(true).write(true).open(path);
            file.and_then(|file| crate::process::map_common(&file))
                .map_err(|cause| DeviceError::Failed(cause.to_string()))?;
        }
        Question::Open(paths) => {
            for path in paths {
                // SAFETY: the program has run this library's constructors too.
                let library = watched(|| unsafe { Library::open(Some(path), RTLD_LAZY | RTLD_GLOBAL) });
                std::mem::forget(library.map_err(|cause| DeviceError::Failed(cause.to_string()))?);
            }
        }
        Question::Stock(bytes) => {
            let arena = &mut state().arena;
            return Ok(encode(&(0..STOCK).map_while(|_| arena.allocate(bytes)).collect::<Vec<_>>()));
        }
        Question::TrackNew(range) => state().arena.narrow(range),
        Question::TrackGlobal(range) => {
            globals::add(range.clone());
            rearm(range);
        }
        Question::ForgetGlobal(range) => {
            [FLAGGED, ARMED].into_iter().for_each(|plane| plane.fill(range.clone(), false));
            globals::remove(range.clone());
            state().forget(range);
        }
        Question::HostWrote(runs) => {
            let state = state();
            runs.iter().for_each(|(address, values)| state.host_wrote(*address, values));
        }
        Question::Put(to, values) => run(Op::Copy {
            route: Route::HostToDevice,
            to,
            from: values.as_ptr() as u64,
            bytes: values.len(),
        })?,
        Question::Attach { to, value } => run(Op::Write { to, value })?,
        Question::SetUnwritten(runs) => runs.into_iter().for_each(set_unwritten),
        Question::Fetched { range, is_to_own } => {
            let unwritten: Vec<_> = unwritten_runs(range.clone()).collect();
            if is_to_own {
                validity::gaps(range, unwritten.iter().cloned()).for_each(rearm);
            }
            return Ok(encode(&unwritten));
        }
        Question::Compare(address, values) => return Ok(encode(&state().compare(address, &values))),
        Question::Collect => {
            let written = written::take().into_iter().flat_map(|pages| ARMED.runs(pages, false)).collect();
            return Ok(encode(&News { written, faults: state().faults.news() }));
        }
    }
    Ok(Vec::new())
}

/// Every module here is position independent, so it starts at its load bias.
fn find_file(address: usize) -> Option<(PathBuf, u64)> {
    // SAFETY: the call fills the record, whose name is a C string.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address as _, &mut info) != 0).then(|| {
            (
                OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()).into(),
                (address - info.dli_fbase as usize) as u64,
            )
        })
    }
}
