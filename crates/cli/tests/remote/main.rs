//! Remote devices, in real jobs of Open MPI and MPICH on this machine.

mod conformance;
mod failures;
mod jobs;

use std::path::Path;

use anyhow::Result;
use libtest_mimic::{Arguments, Trial};
use outboard_testkit::Runner;
use outboard_testkit::mpi::{Medium, Mpi};

const OUTBOARD: &str = env!("CARGO_BIN_EXE_outboard");
const CACHE: &str = env!("CARGO_TARGET_TMPDIR");

fn runner(mpi: Mpi, medium: Medium, verb: &[&str], workers: usize) -> Runner {
    mpi.runner(medium, OUTBOARD.as_ref(), verb, workers).with("XDG_CACHE_HOME", CACHE)
}

fn trial(name: String, test: impl FnOnce(&Path) -> Result<()> + Send + 'static) -> Trial {
    Trial::test(name, || test(tempfile::tempdir()?.path()).map_err(|error| format!("{error:#}").into()))
}

fn main() -> Result<std::process::ExitCode> {
    if std::env::args().nth(1).is_some_and(|word| word == conformance::IN_JOB) {
        return conformance::in_job().map(|()| std::process::ExitCode::SUCCESS);
    }
    let mut trials = conformance::trials()?;
    trials.extend(jobs::trials().into_iter().chain(failures::trials()));
    Ok(libtest_mimic::run(&Arguments::from_args(), trials).exit_code())
}
