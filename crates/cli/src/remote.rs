//! The command's part in an MPI job.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, anyhow};
use outboard_mpi::{Job, Role, Ticket};
use outboard_runtime::{Settings, report};
use tempfile::TempDir;

#[derive(clap::Args, Clone, Copy, Default)]
pub struct Options {
    /// Use the devices of the 'outboard serve' ranks in this MPI job.
    #[arg(long)]
    pub remote: bool,
    /// With --remote, add this machine's devices after them.
    #[arg(long, requires = "remote")]
    pub with_local: bool,
}

fn indented(text: String) -> anyhow::Error {
    anyhow!(text.replace('\n', "\n  "))
}

/// Gives nothing if another rank has told the user why the job cannot start.
pub fn join(role: Role, settings: &Settings) -> Result<Option<&'static Job>> {
    Job::join(role, settings).map(Some).or_else(|fault| fault.map(indented).map_or(Ok(None), Err))
}

/// A [`Ticket`] that a command may take.
pub struct Offer {
    folder: TempDir,
    settings: Settings,
}

impl Offer {
    pub fn new(options: Options, command: &mut Command) -> Result<Self> {
        // The program warns of what is wrong with them.
        let (settings, _) = Settings::parse(std::env::vars_os());
        outboard_mpi::libraries(&settings).map_err(indented)?;
        let folder = tempfile::Builder::new().prefix("outboard-remote-").tempdir();
        let folder =
            folder.context("cannot make a temporary folder; set TMPDIR to one that you can write to")?;
        let offer = Self { folder, settings };
        Ticket { has_local_devices: options.with_local }.leave(&offer.path())?;
        command.env(Ticket::VARIABLE, std::path::absolute(offer.path())?);
        // SAFETY: one system call. A launcher may kill only the process that it started.
        unsafe {
            command.pre_exec(|| {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                Ok(())
            })
        };
        Ok(offer)
    }

    fn path(&self) -> std::path::PathBuf {
        self.folder.path().join("ticket")
    }

    /// Ends the workers, if the command has left them waiting.
    pub fn settle(self, code: ExitCode) -> Result<ExitCode> {
        if Ticket::take(&self.path()).is_err() {
            return Ok(code);
        }
        drop(self.folder);
        if code == ExitCode::SUCCESS {
            report::warn("no worker was used, since the program never loaded an offload runtime");
        }
        Ok(join(Role::Program, &self.settings)?.map(Job::leave).map_or(ExitCode::FAILURE, |()| code))
    }
}
