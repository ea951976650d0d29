//! `outboard check`.

mod workers;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use outboard_check::folder::{Folder, SETTING};
use outboard_check::report::Report;
pub use workers::set_stack_limit;

use crate::reports::{ReportFile, scratch_folder};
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
    let json = json.as_deref().map(ReportFile::new).transpose()?;
    let scratch = scratch_folder("outboard-check-")?;
    let folder = Folder(std::path::absolute(scratch.path())?);
    let _files = folder.furnish(WATCH_LIBRARY).context("cannot make the checker's files")?;

    let workers = workers::Workers::start(&folder)?;
    let status = program.supervise(program.command()?.env(SETTING, &folder.0))?;
    let has_checked = workers.finish() > 0;
    if [126, 127].map(ExitCode::from).contains(&status) && !has_checked {
        return Ok(status);
    }

    let report =
        Report::of(&std::fs::read(folder.journal()).context("cannot read the findings")?, has_checked);
    // If the program has closed the reader of its messages, the exit status still tells.
    let _ = std::io::stderr().write_all(report.to_string().as_bytes());
    if let Some(file) = json {
        file.write(|out| {
            serde_json::to_writer_pretty(&mut *out, &report).map_err(Into::into).and_then(|()| writeln!(out))
        })?;
    }
    Ok(if report.errors() > 0 { ExitCode::FAILURE } else { status })
}
