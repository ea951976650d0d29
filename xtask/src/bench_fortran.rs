//! Times Fortran kernels beside their twins in C, on the CPU device, in alternating runs.

use std::process::Command;

use anyhow::{Result, ensure};
use outboard_testkit::{Compiler, succeed, workspace};

use crate::{bench, outboard, setup};

/// Each workload, with the most that its time in Fortran may be as a multiple of its time in C.
const WORKLOADS: [(&str, f64); 3] = [("triad", 1.1), ("triad_in_cache", 1.1), ("present_4", 3.0)];
const ROUNDS: u32 = 9;

pub fn run() -> Result<()> {
    setup::install(&[setup::CLANG, &["flang-22"]].concat())?;
    let scratch = tempfile::tempdir()?;
    let compiler = Compiler::with_devlib(&outboard()?, scratch.path(), &["cpu"])?;
    let languages = ["c", "f90"];
    for language in languages {
        let mut build = compiler.command(&workspace().join("bench/twins").with_extension(language));
        succeed(build.args(["-O2", "-o", language]).current_dir(scratch.path()))?;
    }
    let mut over = Vec::new();
    println!("{:24}{:>14}{:>14}{:>9}{:>8}", "nanoseconds", "C", "Fortran", "ratio", "limit");
    for (workload, limit) in WORKLOADS {
        let run =
            |side: usize| bench::measure(&mut Command::new(scratch.path().join(languages[side])), workload);
        let [c, fortran] = bench::medians(ROUNDS, run)?;
        println!("{workload:24}{c:14.1}{fortran:14.1}{:8.2}x{limit:7}x", fortran / c);
        over.extend((fortran / c > limit).then_some(workload));
    }
    ensure!(over.is_empty(), "over the limit: {}", over.join(", "));
    Ok(())
}
