//! `outboard check`.

mod report;
mod workers;

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsRawFd, FromRawFd};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use outboard_check::folder::{Folder, SETTING};
pub use workers::set_stack_limit;

use crate::run::Program;

static WATCH_LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/liboutboard_watch.so"));

#[derive(clap::Args)]
pub struct Arguments {
    /// Also write the findings to this file, as JSON.
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    #[command(flatten)]
    program: Program,
}

pub fn execute(Arguments { json, program }: Arguments) -> Result<ExitCode> {
    let create =
        |path: PathBuf| File::create(&path).with_context(|| format!("cannot write {}", path.display()));
    let json = json.map(|path| create(outboard_runtime::path_for_rank(&path))).transpose()?;
    let scratch = tempfile::Builder::new().prefix("outboard-check-").tempdir();
    let scratch =
        scratch.context("cannot make a temporary folder; set TMPDIR to one that you can write to")?;
    let folder = Folder(std::path::absolute(scratch.path())?);
    let _library = provide_watch_library(&folder)?;

    let workers = workers::Workers::start(&folder)?;
    let status = program.supervise(program.command()?.env(SETTING, &folder.0))?;
    let has_checked = workers.finish() > 0;
    if [126, 127].map(ExitCode::from).contains(&status) && !has_checked {
        return Ok(status);
    }

    let report = report::Report::read(&folder, has_checked)?;
    // If the program has closed the reader of its messages, the exit status still tells.
    let _ = std::io::stderr().write_all(report.to_string().as_bytes());
    if let Some(mut file) = json {
        writeln!(file, "{:#}", report.to_json()).context("cannot write the JSON file")?;
    }
    Ok(if report.errors() > 0 { ExitCode::FAILURE } else { status })
}

/// The library stays in memory, since a temporary folder may not allow programs.
fn provide_watch_library(folder: &Folder) -> Result<File> {
    // SAFETY: the name is a C string.
    let descriptor = unsafe { libc::memfd_create(c"outboard-watch".as_ptr(), libc::MFD_CLOEXEC) };
    ensure!(descriptor >= 0, std::io::Error::last_os_error());
    // SAFETY: the new descriptor has no other owner.
    let mut file = unsafe { File::from_raw_fd(descriptor) };
    file.write_all(WATCH_LIBRARY)?;
    std::os::unix::fs::symlink(
        format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()),
        folder.watch_library(),
    )?;
    Ok(file)
}
