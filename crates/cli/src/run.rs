//! Starts a program on Outboard.

use std::ffi::{OsStr, OsString, c_int};
use std::io::Write;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus};
use std::sync::Arc;
use std::{env, io};

use anyhow::{Result, ensure};
use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use object::{LittleEndian as LE, ReadCache, elf};
use outboard_runtime::report;
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use crate::libdir;
use crate::remote::{self, Offer};

const STOPPING: [c_int; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];
/// Batch systems send these to ask for a checkpoint.
pub const ADVISORY: [c_int; 2] = [SIGUSR1, SIGUSR2];

/// As under `nohup`. The program inherits that, unless this process has a handler.
fn is_ignored(signal: c_int) -> bool {
    // SAFETY: the call only fills the record.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

/// Whether the program has an old-style `RPATH`. That is searched before `LD_LIBRARY_PATH`, and often
/// names LLVM's folder.
fn ignores_search_path(program: &OsStr) -> Option<bool> {
    let file = &ReadCache::new(std::fs::File::open(which::which(program).ok()?).ok()?);
    let segments = elf::FileHeader64::<LE>::parse(file).ok()?.program_headers(LE, file).ok()?;
    let tags = segments.iter().find_map(|segment| segment.dynamic(LE, file).ok()?)?;
    let has = |tag| tags.iter().any(|entry| entry.tag32(LE) == Some(tag));
    Some(has(elf::DT_RPATH) && !has(elf::DT_RUNPATH))
}

/// The program to run, at the end of a command line.
#[derive(clap::Args)]
pub struct Program {
    #[command(flatten)]
    job: remote::Options,
    /// An executable, or a script that starts one.
    pub program: OsString,
    /// They go to the program as they are.
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    pub arguments: Vec<OsString>,
}

impl Program {
    /// A command that runs the program on Outboard.
    pub fn command(&self) -> Result<Command> {
        on_outboard(&self.program, &self.arguments)
    }

    /// The program takes this process's place, so signals and the exit status are its own. In an MPI job
    /// this process stays, for the workers must be ended even if the program never reaches them.
    pub fn run(&self) -> Result<ExitCode> {
        let mut command = self.command()?;
        if self.job.remote { self.supervise(&mut command) } else { Ok(self.cannot_run(&command.exec())) }
    }

    /// Runs a command from [`Program::command`] to its end, and gives the status that a shell would.
    ///
    /// A signal that is meant to stop the program leaves this process alive to report on it.
    pub fn supervise(&self, command: &mut Command) -> Result<ExitCode> {
        let offer = self.job.remote.then(|| Offer::new(self.job, command)).transpose()?;
        let heeded: Vec<_> =
            STOPPING.into_iter().chain(ADVISORY).filter(|&signal| !is_ignored(signal)).collect();
        let mut signals = SignalsInfo::<WithRawSiginfo>::new(heeded.iter().chain(&[SIGCHLD]))?;
        let mut is_stopping = false;
        let outcome = command.spawn().and_then(|mut child| {
            loop {
                if let Some(status) = child.try_wait()? {
                    break Ok(status);
                }
                for signal in signals.wait().filter(|info| info.si_signo != SIGCHLD) {
                    is_stopping |= STOPPING.contains(&signal.si_signo);
                    // What the terminal sends reaches the program by itself.
                    if signal.si_code != libc::SI_KERNEL {
                        // SAFETY: the child has not been waited for, so the number is still its own.
                        unsafe { libc::kill(child.id() as i32, signal.si_signo) };
                    }
                }
            }
        });
        for signal in heeded.into_iter().filter(|signal| STOPPING.contains(signal)) {
            signal_hook::flag::register_conditional_default(signal, Arc::new(true.into()))?;
        }
        let code = outcome.map_or_else(|error| self.cannot_run(&error), |status| self.ended(status));
        match offer.filter(|_| !is_stopping) {
            Some(offer) => offer.settle(code),
            None => Ok(code),
        }
    }

    fn ended(&self, status: ExitStatus) -> ExitCode {
        if let Some(signal) = status.signal() {
            let name = signal_hook::low_level::signal_name(signal).unwrap_or("a signal");
            let _ = writeln!(io::stderr(), "outboard: {} was ended by {name}", self.program.display());
        }
        ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
    }

    fn cannot_run(&self, error: &io::Error) -> ExitCode {
        report::message("error", format_args!("cannot run {}: {error}", self.program.display()));
        // The statuses that a shell gives.
        ExitCode::from(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
    }
}

/// Starts this command anew unless it is on Outboard, and returns a status only if that fails. A CPU image
/// asks the dynamic loader for libomptarget, and the loader reads its search path only at start.
pub fn restart_on_outboard() -> Result<Option<ExitCode>> {
    let search_path = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    if env::split_paths(&search_path).next() == Some(libdir::unpacked()?) {
        return Ok(None);
    }
    let (program, arguments) = (env::current_exe()?.into(), env::args_os().skip(1).collect());
    Program { job: remote::Options::default(), program, arguments }.run().map(Some)
}

pub fn on_outboard(program: &OsStr, arguments: &[OsString]) -> Result<Command> {
    let folder = libdir::unpacked()?;
    let inherited = env::var_os("LD_LIBRARY_PATH").filter(|path| !path.is_empty());
    let search_path =
        env::join_paths([folder.clone()].into_iter().chain(inherited.iter().flat_map(env::split_paths)))?;
    let mut command = Command::new(program);
    command.args(arguments).env("LD_LIBRARY_PATH", search_path);
    if ignores_search_path(program) == Some(true) {
        let mut preloaded = folder.join(libdir::NAME).into_os_string();
        ensure!(
            !preloaded.as_encoded_bytes().contains(&b' '),
            "{} cannot be preloaded, which a program with an RPATH needs; put Outboard or its cache in a folder without spaces",
            preloaded.display()
        );
        env::var_os("LD_PRELOAD").into_iter().for_each(|others| preloaded.extend([":".into(), others]));
        command.env("LD_PRELOAD", preloaded);
    }
    Ok(command)
}
