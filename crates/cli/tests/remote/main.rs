//! Remote devices, in real jobs of Open MPI and MPICH on this machine.

mod conformance;
mod jobs;

use std::path::Path;

use anyhow::{Result, ensure};
use libtest_mimic::{Arguments, Trial};
use outboard_testkit::mpi::{Medium, Mpi};
use outboard_testkit::{Case, Compiler, Runner, cuda, hsa, workspace};

const OUTBOARD: &str = env!("CARGO_BIN_EXE_outboard");
const CACHE: &str = env!("CARGO_TARGET_TMPDIR");

/// The runtime cases that need memory in common with the host, without saying so in a `requires` directive.
const SHARING: [&str; 2] = ["copies_of_every_size", "target_allocators_give_usable_memory"];

fn runner(mpi: Mpi, medium: Medium, verb: &[&str], workers: usize) -> Runner {
    let mut runner = mpi.runner(medium, OUTBOARD.as_ref(), verb, workers);
    runner.environment.push(("XDG_CACHE_HOME".into(), CACHE.into()));
    runner
}

fn trial(name: String, test: impl FnOnce(&Path) -> Result<()> + Send + 'static) -> Trial {
    Trial::test(name, || test(tempfile::tempdir()?.path()).map_err(|error| format!("{error:#}").into()))
}

fn case_trial(group: &str, case: Case, compiler: &Compiler, runner: Runner) -> Trial {
    let compiler = compiler.clone();
    trial(format!("{group}::{}", case.name()), move |folder| {
        case.build(&compiler, folder)?;
        let refusal = match SHARING.contains(&&*case.name()) {
            true => "shares no memory with the host",
            false if case.needs_unified_memory() => {
                "is remote, and the program requires unified shared memory"
            }
            false => return case.check(&runner, folder),
        };
        let outcome = jobs::Outcome::of(runner.command().arg("./case").current_dir(folder))?;
        ensure!(outcome.code != 0, "it ran");
        outcome.says(refusal)
    })
}

fn cases(folder: &str) -> Result<Vec<Case>> {
    Case::all_in(&workspace().join("tests/cases").join(folder))
}

fn main() -> Result<std::process::ExitCode> {
    if std::env::args().nth(1).is_some_and(|word| word == conformance::IN_JOB) {
        return conformance::in_job().map(|()| std::process::ExitCode::SUCCESS);
    }
    // The flags for GPUs cut the number of rounds, which suits a round trip for each as well.
    let (compiler, mut trials) = (Compiler { is_for_gpu: true, ..Compiler::cpu22() }, Vec::new());
    // Open MPI takes longer to start.
    let mpis = [Mpi::Open].into_iter().chain([Mpi::Mpich; 7]).cycle();
    for (case, mpi) in cases("runtime")?.into_iter().filter(|case| case.suits(&compiler)).zip(mpis) {
        trials.push(case_trial("runtime", case, &compiler, runner(mpi, Medium::SharedMemory, &["run"], 2)));
    }
    let ways = [(Mpi::Mpich, Medium::SharedMemory), (Mpi::Open, Medium::Loopback)].into_iter().cycle();
    for (case, (mpi, medium)) in cases("remote")?.into_iter().zip(ways) {
        trials.push(case_trial("remote", case, &compiler, runner(mpi, medium, &["run"], 2)));
    }

    let on_driver = |folder: std::path::PathBuf| {
        let mut runner = runner(Mpi::Mpich, Medium::SharedMemory, &["run"], 2);
        runner.environment.push(("LD_LIBRARY_PATH".into(), folder.into()));
        // These cases send their output to standard error, which a worker's kernels do not follow.
        runner.prefix.splice(..0, ["sh", "-c", r#"exec "$@" >&2"#, "job"].map(Into::into));
        runner
    };
    let (on_cuda, mut on_hsa) = (on_driver(cuda::test_driver()?), on_driver(hsa::test_driver()?));
    let for_gpus = Compiler::with_devlib(OUTBOARD.as_ref(), CACHE.as_ref(), &["gfx90a", "sm_90"])?;
    // The driver for AMD runs the PTX that it finds in the program, which a worker does not have.
    on_hsa.environment.push(("FAKE_HSA_TWIN".into(), "./case".into()));
    for (group, runner, path) in [
        ("cuda", &on_cuda, "gpu/kernels_of_every_mode.c"),
        ("cuda", &on_cuda, "gpu/faults_name_the_kernel.c"),
        ("hsa", &on_hsa, "gpu/destructors_run_at_exit.cpp"),
        ("hsa", &on_hsa, "devlib/kernels_print_and_assert.cpp"),
    ] {
        let case = Case::read(&workspace().join("tests/cases").join(path))?;
        trials.push(case_trial(group, case, &for_gpus, runner.clone()));
    }

    trials.extend(conformance::trials(on_cuda, on_hsa));
    trials.extend(jobs::trials());
    Ok(libtest_mimic::run(&Arguments::from_args(), trials).exit_code())
}
