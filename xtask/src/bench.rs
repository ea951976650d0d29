//! Times the programs in `bench` on LLVM's runtime and on Outboard, in alternating runs.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use outboard_testkit::{Compiler, succeed, workspace};

use crate::{libdir, setup};

/// Each has a `.targets` file, which lists its workloads with the least ratio that each should reach.
pub const PROGRAMS: [&str; 2] = ["overhead", "shapes"];
/// Likewise, for the CPU device alone.
const IN_CPP: &str = "styles";

/// Before a workload's name, it has both runtimes write a trace with nothing dropped.
const TRACED: &str = "traced_";

#[derive(clap::Args)]
pub struct Options {
    /// Only these workloads.
    workloads: Vec<String>,
    /// How many runs on each runtime a median is taken from.
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
}

pub fn targets(text: &str) -> Result<Vec<(String, f64)>> {
    let rows = text.lines().filter_map(|line| line.split('#').next()?.trim().split_once(' '));
    rows.map(|(name, ratio)| Ok((name.into(), ratio.trim().parse()?))).collect()
}

/// Runs one workload, and gives the figure that it prints. `start_time` is timed from outside.
pub fn measure(command: &mut Command, workload: &str) -> Result<f64> {
    let started = Instant::now();
    let output = succeed(command.arg(workload).env("OMP_TARGET_OFFLOAD", "mandatory"))?;
    if workload == "start_time" {
        return Ok(started.elapsed().as_nanos() as f64);
    }
    Ok(String::from_utf8(output.stdout)?
        .split_whitespace()
        .nth(1)
        .context("the program printed no figure")?
        .parse()?)
}

/// The median of each side's figures, taken in turn.
pub fn medians<const SIDES: usize>(
    rounds: u32,
    mut measure: impl FnMut(usize) -> Result<f64>,
) -> Result<[f64; SIDES]> {
    let mut figures = [const { Vec::new() }; SIDES];
    for side in (0..rounds).flat_map(|_| 0..SIDES) {
        figures[side].push(measure(side)?);
    }
    Ok(figures.map(|mut side| {
        side.sort_by(f64::total_cmp);
        side[side.len() / 2]
    }))
}

pub fn build(compiler: &Compiler, name: &str, folder: &Path) -> Result<PathBuf> {
    let extension = if name == IN_CPP { "cpp" } else { "c" };
    let (source, program) =
        (workspace().join("bench").join(name).with_extension(extension), folder.join(name));
    succeed(compiler.command(&source).args(["-O2", "-lm", "-o"]).arg(&program))?;
    Ok(program)
}

pub fn on_cpu(options: &Options) -> Result<()> {
    setup::install(setup::CLANG)?;
    let (runtimes, scratch) = ([PathBuf::new(), libdir()?], tempfile::tempdir()?);
    let (mut timed, mut short) = (0, Vec::new());
    println!("{:26}{:>14}{:>14}{:>9}{:>8}", "workload", "LLVM 22", "Outboard", "ratio", "target");
    for name in PROGRAMS.into_iter().chain([IN_CPP]) {
        let program = build(&Compiler::cpu22(), name, scratch.path())?;
        let loaded = succeed(Command::new("ldd").arg(&program).env("LD_LIBRARY_PATH", &runtimes[1]))?.stdout;
        ensure!(
            String::from_utf8(loaded)?.contains(&*runtimes[1].to_string_lossy()),
            "{name} does not load Outboard"
        );
        let listed = targets(&std::fs::read_to_string(workspace().join(format!("bench/{name}.targets")))?)?;
        for (workload, target) in
            listed.iter().filter(|(name, _)| options.workloads.is_empty() || options.workloads.contains(name))
        {
            let [theirs, ours] = medians(options.rounds, |side| {
                let mut command = Command::new(&program);
                let plain = workload.strip_prefix(TRACED).inspect(|_| {
                    command.env("LIBOMPTARGET_PROFILE", scratch.path().join("trace.json"));
                    command.env("LIBOMPTARGET_PROFILE_GRANULARITY", "0");
                });
                measure(command.env("LD_LIBRARY_PATH", &runtimes[side]), plain.unwrap_or(workload))
            })?;
            println!("{workload:26}{theirs:14.1}{ours:14.1}{:8.1}x{target:7}x", theirs / ours);
            short.extend((theirs / ours < *target).then(|| workload.clone()));
            timed += 1;
        }
    }
    println!("Nanoseconds per operation; start_memory is in KiB.");
    ensure!(timed >= options.workloads.len(), "a workload is not listed in bench/*.targets");
    ensure!(short.is_empty(), "short of target: {}", short.join(", "));
    Ok(())
}
