//! Times remote devices beside bare MPI. The two take turns, and the least time of each counts.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use outboard_testkit::mpi::{Medium, Mpi};
use outboard_testkit::{Compiler, succeed, workspace};

use crate::{outboard, setup};

const LARGE_BYTES: f64 = (256 << 20) as f64;
const WORKERS: usize = 16;

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Time this command, and build none.
    #[arg(long, value_name = "PATH")]
    outboard: Option<PathBuf>,
}

#[derive(Default)]
struct Times(BTreeMap<String, f64>);

impl Times {
    fn add(&mut self, command: &mut Command) -> Result<()> {
        for line in String::from_utf8(succeed(command)?.stdout)?.lines() {
            let (name, seconds) = line.split_once(' ').with_context(|| format!("no figure in {line:?}"))?;
            let least = self.0.entry(name.into()).or_insert(f64::MAX);
            *least = least.min(seconds.parse()?);
        }
        Ok(())
    }
}

pub fn run(options: Options) -> Result<()> {
    setup::install(&[setup::CLANG, setup::TESTS].concat())?;
    let outboard = options.outboard.map_or_else(outboard, Ok)?;
    let (source, task) = (workspace().join("bench/remote.c"), std::env::current_exe()?);
    let [program, bare] = ["bench-remote", "bench-bare"].map(|name| task.with_file_name(name));
    succeed(Compiler::cpu22().command(&source).args(["-O2", "-o"]).arg(&program))?;
    for mpi in Mpi::BOTH {
        succeed(mpi.compiler().arg(&source).args(["-O2", "-DBARE", "-o"]).arg(&bare))?;
        for medium in [Medium::Loopback, Medium::SharedMemory] {
            println!("{}, {medium:?}", mpi.name());
            let job = |workers| mpi.runner(medium, &outboard, &["run"], workers).command();
            let (mut own, mut plain) = (Times::default(), Times::default());
            for _ in 0..options.rounds {
                own.add(job(1).arg(&program))?;
                plain.add(
                    Command::new(mpi.launcher()).args(["-n", "2"]).arg(&bare).envs(mpi.environment(medium)),
                )?;
            }
            for name in ["empty", "small_maps"] {
                let (own, plain) = (own.0[name] * 1e6, plain.0[name] * 1e6);
                println!("  {name:<12}{own:7.2} us, {:.2} round trips of {plain:.2} us", own / plain);
            }
            for name in ["upload", "download"] {
                let [own, plain] = [own.0[name], plain.0[name]].map(|seconds| LARGE_BYTES / seconds / 1e9);
                println!("  {name:<12}{own:7.2} GB/s, {:.0}% of {plain:.2}", 100.0 * own / plain);
            }
            println!("  alloc_free  {:7.0} ns", own.0["alloc_free"] * 1e9);
            own.add(job(WORKERS).arg(&program).arg("naps"))?;
            let (one, all) = (own.0["naps_on_one"], own.0["naps_on_all"]);
            println!(
                "  naps        {all:7.3} s on {WORKERS} workers, {:.1} times sooner than on one",
                one / all
            );
            let mut many = Times::default();
            many.add(job(WORKERS).arg(&program).arg("many").env("OUTBOARD_CPU_DEVICES", "64"))?;
            println!("  naps        {:7.3} s on {} devices", many.0["naps_on_all"], WORKERS * 64);
            println!(
                "  burst       {:7.1} us for each of their regions",
                many.0["burst"] * 1e6 / (WORKERS * 64) as f64
            );
        }
    }
    Ok(())
}
