//! Starts a worker for each device that a checked program asks for.
//!
//! They are this process's children, so the program never sees them in `wait`, and none outlives the command.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;
use std::sync::{Arc, Condvar, Mutex};

use anyhow::{Context, Result};
use outboard_check::folder::Folder;
use outboard_check::{Greeting, WorkerFile};

/// Settings that are meant for the program alone, by the start of their names.
const NOT_INHERITED: [&str; 6] =
    ["OUTBOARD_", "LIBOMPTARGET_", "LD_PRELOAD=", "OMP_DISPLAY_ENV=", "OMP_TOOL", "KMP_SETTINGS="];
/// Linux leaves this much room for the stack, and maps libraries below it: far from the program's.
const WORKER_STACK_LIMIT: u64 = 17 << 40;

#[derive(Default)]
struct Roll {
    running: BTreeSet<u32>,
    started: usize,
    is_closed: bool,
}

#[derive(Clone, Default)]
pub struct Workers(Arc<(Mutex<Roll>, Condvar)>);

fn stack_limit() -> libc::rlimit {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the call fills the record.
    unsafe { libc::getrlimit(libc::RLIMIT_STACK, &mut limit) };
    limit
}

/// As far as the hard limit allows.
pub fn set_stack_limit(bytes: u64) -> io::Result<()> {
    let limit = stack_limit();
    // SAFETY: the call reads the record.
    match unsafe {
        libc::setrlimit(libc::RLIMIT_STACK, &libc::rlimit { rlim_cur: bytes.min(limit.rlim_max), ..limit })
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

impl Workers {
    pub fn start(folder: &Folder) -> Result<Self> {
        let listener = folder.socket(UnixListener::bind).context("cannot make the checker's socket")?;
        let (workers, folder) = (Self::default(), folder.clone());
        let own = workers.clone();
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (workers, folder) = (own.clone(), folder.clone());
                std::thread::spawn(move || {
                    if let Err(cause) = workers.run(&folder, socket) {
                        eprintln!("outboard: warning: a worker has failed: {cause}");
                    }
                });
            }
        });
        Ok(workers)
    }

    /// The socket stays open until the worker's status is written, so the program finds that when it closes.
    fn run(&self, folder: &Folder, mut socket: UnixStream) -> io::Result<()> {
        let mut bytes = [[0; 4]; _];
        socket.read_exact(bytes.as_flattened_mut())?;
        let greeting = Greeting::from_words(bytes.map(u32::from_le_bytes));
        let (mut command, mut status) = (command(folder, greeting)?, greeting.open(WorkerFile::Status)?);
        command.stdin(OwnedFd::from(socket.try_clone()?));
        command.stdout(greeting.open(WorkerFile::Output)?).stderr(greeting.open(WorkerFile::Errors)?);

        let (roll, changed) = &*self.0;
        let mut held = roll.lock().unwrap();
        if held.is_closed {
            return Ok(());
        }
        let mut worker = command.spawn()?;
        held.running.insert(worker.id());
        held.started += 1;
        drop(held);

        // SAFETY: the call fills the record. It leaves the process id taken, so `finish` cannot kill a stranger.
        unsafe {
            while libc::waitid(
                libc::P_PID,
                worker.id(),
                &mut std::mem::zeroed(),
                libc::WEXITED | libc::WNOWAIT,
            ) != 0
            {}
        }
        let mut held = roll.lock().unwrap();
        held.running.remove(&worker.id());
        changed.notify_all();
        // libomp removes this file only at an orderly exit.
        // SAFETY: it has no preconditions.
        let _ = fs::remove_file(format!("/dev/shm/__KMP_REGISTERED_LIB_{}_{}", worker.id(), unsafe {
            libc::getuid()
        }));
        status.write_all(&worker.wait()?.into_raw().to_le_bytes())
    }

    /// Ends the workers that are left, and gives how many there have been.
    pub fn finish(self) -> usize {
        let (roll, changed) = &*self.0;
        let mut held = roll.lock().unwrap();
        held.is_closed = true;
        for &worker in &held.running {
            // SAFETY: the worker has not been waited for, so the number is still its own.
            unsafe { libc::kill(worker as i32, libc::SIGKILL) };
        }
        changed.wait_while(held, |roll| !roll.running.is_empty()).unwrap().started
    }
}

/// The worker gets the program's settings and folder, which a script may have changed.
fn command(folder: &Folder, greeting: Greeting) -> io::Result<Command> {
    let environment = fs::read(format!("/proc/{}/environ", greeting.program))?;
    let inherited = environment
        .split(|&byte| byte == 0)
        .filter(|pair| !NOT_INHERITED.iter().any(|name| pair.starts_with(name.as_bytes())));
    let pairs = inherited.filter_map(|pair| {
        let (name, value) = pair.split_at(pair.iter().position(|&byte| byte == b'=')?);
        Some((OsStr::from_bytes(name), OsStr::from_bytes(&value[1..])))
    });
    let mut command = Command::new("/proc/self/exe");
    command.arg0("outboard").arg("worker").arg(&folder.0).arg(stack_limit().rlim_cur.to_string());
    command.args(greeting.words().map(|word| word.to_string())).env_clear().envs(pairs);
    // In a group of its own, it leaves the terminal's signals to the program.
    command.current_dir(format!("/proc/{}/cwd", greeting.program)).process_group(0);
    // SAFETY: the closure makes only system calls.
    unsafe {
        command.pre_exec(|| {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            // Under a debugger, both processes would have their stacks and heaps at the same addresses.
            libc::personality(0);
            set_stack_limit(WORKER_STACK_LIMIT)
        })
    };
    Ok(command)
}
