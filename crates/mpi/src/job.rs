//! Joining and leaving the job that a launcher has started this process in.

use std::ffi::{CStr, OsStr, c_int};
use std::io;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use outboard_runtime::{Launcher, Settings, launched, report};
use outboard_worker::Transport;

use crate::abi::{Abi, Handle, Mpi};
use crate::exchange::{Exchange, Turn};
use crate::link::Link;
use crate::modules::{HeldBack, modules};
use crate::roster::{self, GREETING_BYTES, Member, Role};

pub const USAGE: &str =
    "Start one job like this: mpirun -n 1 outboard run --remote -- ./program : -n 4 outboard serve";

const OPEN_MPI: &str = "libmpi.so.40";
const MPICH: [&str; 2] = ["libmpich.so.12", "libmpi.so.12"];

/// `MPI_Init` returns on all ranks at about the same time, and each of Outboard's then greets at once.
const GREETING_TIME: Duration = Duration::from_secs(15);

static IS_FORKED: AtomicBool = AtomicBool::new(false);

pub struct Job {
    pub(crate) exchange: Exchange,
    /// The communicator for what travels beside the messages.
    pub(crate) pieces: Handle,
    members: Vec<Member>,
    rank: usize,
    destructors: HeldBack,
}

/// The MPI libraries that may speak the launcher's language. Fails unless there is a job to join.
pub fn libraries(settings: &Settings) -> Result<Vec<&OsStr>, String> {
    let names: &[_] = match (settings.text("OUTBOARD_MPI"), launched().1) {
        (Some(chosen), _) => return Ok(vec![chosen]),
        (_, Some(Launcher::OpenMpi)) => &[OPEN_MPI],
        (_, Some(Launcher::Pmi)) => &MPICH,
        (_, Some(Launcher::Pmix)) => &[OPEN_MPI, MPICH[0], MPICH[1]],
        (_, None) => return Err(format!("this process was not started by an MPI launcher\n{USAGE}")),
    };
    Ok(names.iter().copied().map(OsStr::new).collect())
}

fn open(names: &[&OsStr]) -> Result<Mpi, String> {
    let mut causes = Vec::new();
    names.iter().find_map(|name| Mpi::open(name).map_err(|cause| causes.push(cause)).ok()).ok_or_else(|| {
        format!(
            "MPI cannot be loaded: {}\nPut the launcher's MPI on LD_LIBRARY_PATH, or name its library in OUTBOARD_MPI.",
            causes.join("; ")
        )
    })
}

/// MPI libraries install handlers that print their own reports, and the program may have its own.
fn keeping_signal_handlers<T>(work: impl FnOnce() -> T) -> T {
    let signals = [libc::SIGABRT, libc::SIGBUS, libc::SIGFPE, libc::SIGHUP, libc::SIGILL, libc::SIGSEGV];
    // SAFETY: each action is read, and later put back as it was.
    unsafe {
        let actions = signals.map(|signal| {
            let mut action = std::mem::zeroed();
            libc::sigaction(signal, null_mut(), &mut action);
            (signal, action)
        });
        let outcome = work();
        actions.iter().for_each(|(signal, action)| _ = libc::sigaction(*signal, action, null_mut()));
        outcome
    }
}

fn host_name() -> String {
    // SAFETY: the call fills the record with C strings.
    unsafe {
        let mut names: libc::utsname = std::mem::zeroed();
        libc::uname(&mut names);
        CStr::from_ptr(names.nodename.as_ptr()).to_string_lossy().into_owned()
    }
}

/// # Safety
/// The request is live, and no other thread is in MPI.
unsafe fn meet(mpi: &Mpi, request: Handle) -> Result<(), String> {
    // SAFETY: passed on from the caller.
    let has_met = unsafe { mpi.meet(request, GREETING_TIME) };
    has_met
        .then_some(())
        .ok_or(format!("a rank of this MPI job is not Outboard, or its program uses MPI itself\n{USAGE}"))
}

impl Job {
    /// A process can do this once. A fault that all ranks find is told by one: the others get no text.
    pub fn join(role: Role, settings: &Settings) -> Result<&'static Self, Option<String>> {
        let (names, earlier, mut level) = (libraries(settings)?, modules(), 0);
        let mpi = keeping_signal_handlers(|| {
            // SAFETY: MPI takes null for the command line.
            open(&names).inspect(|mpi| unsafe {
                _ = (mpi.MPI_Init_thread)(null_mut(), null_mut(), Abi::THREAD_SERIALIZED, &mut level)
            })
        })?;
        if level < Abi::THREAD_SERIALIZED {
            return Err(Some("this MPI was built without support for threads".into()));
        }
        let (mut rank, mut size, mut request) = (0, 0, 0);
        // MPI may keep using these if the meeting fails.
        let (own, pieces) = (roster::greeting(role, &host_name()).leak(), Box::leak(Box::new(0)));
        // SAFETY: no other thread has MPI yet, and there is room for a greeting from each rank.
        let members = unsafe {
            (mpi.MPI_Comm_rank)(mpi.world, &mut rank);
            (mpi.MPI_Comm_size)(mpi.world, &mut size);
            let (all, each) = (vec![0; size as usize * GREETING_BYTES].leak(), GREETING_BYTES as c_int);
            (mpi.MPI_Iallgather)(
                own.as_ptr(),
                each,
                mpi.byte,
                all.as_mut_ptr(),
                each,
                mpi.byte,
                mpi.world,
                &mut request,
            );
            meet(&mpi, request)?;
            let members = roster::read(all).map_err(|fault| {
                // Before any rank can end, which makes the launcher stop the others.
                if rank == 0 {
                    report::message("error", fault);
                }
                mpi.finalize();
                None
            })?;
            (mpi.MPI_Comm_idup)(mpi.world, pieces, &mut request);
            meet(&mpi, request)?;
            members
        };
        extern "C" fn note_fork() {
            IS_FORKED.store(true, Relaxed);
        }
        // SAFETY: the handler only stores a flag.
        unsafe { libc::pthread_atfork(None, None, Some(note_fork)) };
        let (exchange, destructors) = (Exchange::new(mpi, members.len()), HeldBack::since(&earlier));
        Ok(Box::leak(Box::new(Self { exchange, pieces: *pieces, members, rank: rank as usize, destructors })))
    }

    pub fn own(&self) -> &Member {
        &self.members[self.rank]
    }

    /// In rank order.
    pub fn workers(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.role == Role::Worker)
    }

    /// A worker's end of its transport.
    pub fn to_program(&'static self) -> Arc<dyn Transport> {
        let program = self.members.iter().find(|member| member.role == Role::Program);
        Arc::new(Link::new(self, program.expect("the roster has one").rank))
    }

    pub(crate) fn turn(&self) -> io::Result<Turn<'_>> {
        if IS_FORKED.load(Relaxed) {
            return Err(io::Error::other(
                "only the process that joined the MPI job can use it, and this is a forked child",
            ));
        }
        if Turn::is_this_thread_s() {
            return Err(io::Error::other("a signal handler has interrupted this thread's call of MPI"));
        }
        Some(self.exchange.turn()).filter(|turn| !turn.is_closed()).ok_or(io::ErrorKind::UnexpectedEof.into())
    }

    /// The program's leaving ends the workers. Other threads that are using the job stop for good.
    pub fn leave(&'static self) {
        let mut others = self.workers().filter(|_| self.own().role == Role::Program);
        if Turn::is_this_thread_s() {
            report::warn(
                "a signal handler has ended the program inside MPI, so the launcher must stop the workers",
            );
        } else if others.try_for_each(|worker| Link::new(self, worker.rank).take_leave()).is_ok() {
            self.destructors.release();
            self.exchange.close();
        }
    }
}
