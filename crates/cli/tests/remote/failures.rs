//! Fails the calls of a worker's GPU driver in turn, in real jobs.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use libtest_mimic::Trial;
use outboard_testkit::mpi::{Medium, Mpi};
use outboard_testkit::{Compiler, cuda, hsa, succeed};

use crate::jobs::{Outcome, source};
use crate::{CACHE, OUTBOARD, runner, trial};

/// Fails every `step`th call, once and for good.
fn sweep(driver: &str, step: usize, folder: &Path) -> Result<()> {
    let (library, status) =
        if driver == "CUDA" { (cuda::test_driver()?, 999) } else { (hsa::test_driver()?, 0x1000) };
    let compiler = Compiler::with_devlib(OUTBOARD.as_ref(), CACHE.as_ref(), &["gfx90a", "sm_90"])?;
    succeed(compiler.command(&source("on_a_gpu.c")).arg("-O1").current_dir(folder))?;
    let runner = runner(Mpi::Mpich, Medium::SharedMemory, &["run"], 1).with("LD_LIBRARY_PATH", library);
    let runner = runner.with("FAKE_HSA_TWIN", "./a.out").with(&format!("FAKE_{driver}_LOG"), "log");
    let run = |failure: &str| {
        Outcome::of(
            runner.command().arg("./a.out").env(format!("FAKE_{driver}_FAIL"), failure).current_dir(folder),
        )
    };
    run("")?.ends(true, "8\n")?;
    let calls =
        std::fs::read_to_string(folder.join("log"))?.lines().filter(|line| !line.contains(" # ")).count();
    let mut refusals = 0;
    for failure in
        (1..=calls).step_by(step).flat_map(|call| ["", "+"].map(|later| format!("*:{call}{later}:{status}")))
    {
        let Outcome { code, output, errors } = run(&failure).context(failure.clone())?;
        let is_clear = errors.matches("outboard: error").count() == 1 && errors.contains("rank 1 on ");
        ensure!(
            if code == 0 { output == "8\n" } else { code != 3 && is_clear },
            "{failure}: {code}\n{output}{errors}"
        );
        refusals += usize::from(code != 0);
    }
    println!("{calls} calls of {driver}, {refusals} errors");
    ensure!(refusals > 0, "no failure was noticed");
    Ok(())
}

pub fn trials() -> impl Iterator<Item = Trial> {
    let whole =
        |driver| trial(format!("failures::each_call_of_{driver}"), move |folder| sweep(driver, 1, folder));
    let sample = trial("failures::some_calls_of_CUDA".into(), |folder| sweep("CUDA", 25, folder));
    ["CUDA", "HSA"].map(|driver| whole(driver).with_ignored_flag(true)).into_iter().chain([sample])
}
