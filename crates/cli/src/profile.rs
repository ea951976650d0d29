//! `outboard profile`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use outboard_profile::Run;
use tempfile::TempDir;

use crate::reports::{ReportFile, scratch_folder};
use crate::run::Program;

#[derive(clap::Args)]
pub struct Arguments {
    /// Write a self-contained web page, with a timeline.
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write the whole report as JSON.
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    #[command(flatten)]
    program: Program,
}

/// The traces can be very large, so each is unlinked before it is read, whatever becomes of this process.
fn read_traces(folder: TempDir, has_timeline: bool) -> io::Result<Run> {
    // With `LIBOMPTARGET_PROFILE` set, the folder holds links, and several may lead to one file.
    let mut traces = BTreeMap::new();
    for entry in std::fs::read_dir(&folder)? {
        let link = entry?.path();
        traces.insert(link.canonicalize()?, link);
    }
    let mut run = Run::new(has_timeline);
    for link in traces.into_values() {
        let trace = File::open(&link)?;
        std::fs::remove_file(link)?;
        run.add(BufReader::with_capacity(128 << 10, trace))?;
    }
    Ok(run)
}

pub fn execute(Arguments { html, json, program }: Arguments) -> Result<ExitCode> {
    ensure!(html.is_none() || html != json, "--html and --json name the same file");
    let [html, json] = [html, json].map(|path| path.as_deref().map(ReportFile::new).transpose());
    let (html, json, folder) = (html?, json?, scratch_folder("outboard-profile-")?);
    let status = program.supervise(program.command()?.env(outboard_trace::FOLDER_SETTING, folder.path()))?;

    let run = read_traces(folder, html.is_some()).context("cannot read the trace")?;
    if run.is_empty() && status != ExitCode::SUCCESS {
        return Ok(status);
    }
    let words = [&program.program].into_iter().chain(&program.arguments);
    let report = run.report(words.map(|word| word.to_string_lossy().into_owned()).collect());
    // One write, so that the reports of several ranks do not mix.
    let _ = io::stderr().write_all(report.to_string().as_bytes());
    // Either is written even if the other cannot be.
    let json = json.map(|file| file.write(|out| report.write_json(out))).transpose();
    let html = html.map(|file| file.write(|out| report.write_html(out))).transpose();
    json.and(html).map(|_| status)
}
