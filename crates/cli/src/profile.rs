//! `outboard profile`.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use outboard_profile::{Report, Run};
use outboard_runtime::path_for_rank;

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

type Render = fn(&Report, &mut dyn Write) -> io::Result<()>;

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// Finds out before a long run, and leaves an earlier report as it is until then.
fn check_writable(path: &Path) -> io::Result<()> {
    let is_new = !path.exists();
    File::options().append(true).create(true).open(path)?;
    if is_new { std::fs::remove_file(path) } else { Ok(()) }
}

fn read_traces(folder: &Path) -> Result<Run> {
    // With `LIBOMPTARGET_PROFILE` set, the folder holds links, and several may lead to one file.
    let paths = std::fs::read_dir(folder)?.map(|entry| entry?.path().canonicalize());
    let mut run = Run::default();
    for path in paths.collect::<io::Result<BTreeSet<_>>>()? {
        run.add(BufReader::with_capacity(1 << 20, File::open(path)?))?;
    }
    Ok(run)
}

pub fn execute(Arguments { html, json, program }: Arguments) -> Result<ExitCode> {
    ensure!(html.is_none() || html != json, "--html and --json name the same file");
    let renders: [Render; 2] = [|report, out| report.write_html(out), |report, out| report.write_json(out)];
    let outputs: Vec<_> = [html, json]
        .into_iter()
        .zip(renders)
        .filter_map(|(path, render)| Some((path_for_rank(&path?), render)))
        .collect();
    for (path, _) in &outputs {
        check_writable(path).with_context(|| cannot_write(path))?;
    }
    let folder = tempfile::Builder::new().prefix("outboard-profile-").tempdir();
    let folder =
        folder.context("cannot make a folder for the trace; set TMPDIR to one that you can write to")?;
    let status = program.supervise(program.command()?.env(outboard_trace::FOLDER_SETTING, folder.path()))?;

    let words = [&program.program].into_iter().chain(&program.arguments);
    let run = read_traces(folder.path()).context("cannot read the trace")?;
    if run.is_empty() && status != ExitCode::SUCCESS {
        return Ok(status);
    }
    let report = run.report(words.map(|word| word.to_string_lossy().into_owned()).collect());
    // One write, so that the reports of several ranks do not mix.
    let _ = io::stderr().write_all(report.to_string().as_bytes());
    for (path, render) in outputs {
        let write = |mut out| render(&report, &mut out).and_then(|()| BufWriter::flush(&mut out));
        File::create(&path).map(BufWriter::new).and_then(write).with_context(|| cannot_write(&path))?;
    }
    Ok(status)
}
