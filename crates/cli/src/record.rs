//! `outboard record`.

use std::fs::DirBuilder;
use std::num::NonZeroU64;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use indicatif::HumanBytes;
use outboard_record::format::{Listed, Reader, Refusal, files_in};
use outboard_record::recorder::Pattern;
use outboard_symbols::kernel_title;

use crate::run::Program;

#[derive(clap::Args)]
#[command(after_help = "A recording holds the program's data and code. Share it as you would those.")]
pub struct Arguments {
    /// The folder for the recording. It must not hold one already.
    #[arg(long, short, value_name = "DIR")]
    out: PathBuf,
    /// Record only the kernels whose name, such as 'solve:42', matches.
    #[arg(long, short, value_name = "REGEX")]
    kernel: Option<Pattern>,
    /// Which launch of each kernel to record.
    #[arg(long, value_name = "N", default_value = "1")]
    launch: NonZeroU64,
    #[command(flatten)]
    program: Program,
}

pub fn execute(Arguments { out, kernel, launch, program }: Arguments) -> Result<ExitCode> {
    let (is_new, shown) = (!out.exists(), out.display());
    let unusable = || format!("cannot record in {shown}");
    let mut command = program.command()?;
    DirBuilder::new().recursive(true).mode(0o700).create(&out).with_context(unusable)?;
    let is_free = files_in(&out).with_context(unusable)?.is_empty();
    ensure!(is_free, "{shown} holds a recording already; remove it, or choose another folder");
    // Better now than after hours of the program's run.
    tempfile::tempfile_in(&out).with_context(unusable)?;

    // The last slash keeps a space or a quote at the end of the name from being trimmed.
    command.env("OUTBOARD_RECORD", std::path::absolute(&out)?.join(""));
    command.env("OUTBOARD_RECORD_LAUNCH", launch.to_string());
    command.env("OUTBOARD_RECORD_KERNEL", kernel.as_ref().map_or("", Pattern::as_str));
    let status = program.supervise(&mut command)?;
    let Err(failure) = summarize(&out) else { return Ok(status) };
    if is_new {
        // This fails, as it should, if any process has left a recording.
        let _ = std::fs::remove_dir(&out);
    }
    eprintln!("outboard: error: {failure:#}");
    Ok(if status == ExitCode::SUCCESS { ExitCode::FAILURE } else { status })
}

/// Lists what was recorded, and fails if that is nothing or not all.
fn summarize(folder: &Path) -> Result<()> {
    let (mut lines, mut bytes, mut unfinished) = (Vec::new(), 0, 0);
    for path in files_in(folder)? {
        let reader = match Reader::open(&path) {
            Err(Refusal::Unfinished) => {
                std::fs::remove_file(&path)?;
                unfinished += 1;
                continue;
            }
            opened => opened.with_context(|| path.display().to_string())?,
        };
        bytes += path.metadata()?.len();
        lines.extend(reader.launches.iter().map(|Listed { title, outcome, .. }| {
            let end = if outcome.is_some() { "" } else { "; the program ended before its result was saved" };
            format!("  {}: {} of live data{end}\n", kernel_title(&title.kernel), HumanBytes(title.live_bytes))
        }));
    }
    if !lines.is_empty() {
        eprint!("outboard: recorded in {} ({}):\n{}", folder.display(), HumanBytes(bytes), lines.concat());
    }
    ensure!(!lines.is_empty(), "no kernel was recorded");
    ensure!(unfinished == 0, "the recording failed in {unfinished} of the program's processes");
    Ok(())
}
