//! Builds every program in `tests/cases` with each compiler, and runs it on the built command.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, anyhow, ensure};
use libtest_mimic::{Arguments, Trial};
use outboard_testkit::mpi::{Medium, Mpi};
use outboard_testkit::{Case, Compiler, Runner, cuda, hsa, workspace};
use tempfile::TempDir;

const OUTBOARD: &str = env!("CARGO_BIN_EXE_outboard");
const CACHE: &str = env!("CARGO_TARGET_TMPDIR");
/// More compilers to try, such as `23=/opt/llvm23/bin/clang --gcc-toolchain=/usr`, separated by `;`.
const MORE_COMPILERS: &str = "TEST_CLANGS";
/// The runtime cases that need memory in common with the host, without saying so in a `requires` directive.
const SHARING: [&str; 2] = ["copies_of_every_size", "target_allocators_give_usable_memory"];

/// A case that is built once, by the first trial that needs it.
struct Program {
    /// Its folder and its name.
    title: String,
    case: Case,
    compiler: Compiler,
    /// Another compiler for its library.
    library: Option<Compiler>,
    built: OnceLock<Result<TempDir>>,
}

impl Program {
    fn new(title: &str, case: &Case, compiler: &Compiler, library: Option<&Compiler>) -> Arc<Self> {
        let (compiler, library) = (compiler.clone(), library.cloned());
        Arc::new(Self { title: title.into(), case: case.clone(), compiler, library, built: OnceLock::new() })
    }

    fn all_in(folders: &[&str], compiler: &Compiler) -> Result<Vec<Arc<Self>>> {
        let mut programs = Vec::new();
        for folder in folders {
            let cases = Case::all_in(&workspace().join("tests/cases").join(folder))?;
            let program =
                |case: &Case| Self::new(&format!("{folder}::{}", case.name()), case, compiler, None);
            programs.extend(cases.iter().filter(|case| case.suits(compiler)).map(program));
        }
        Ok(programs)
    }

    fn copy_to(&self, folder: &Path) -> Result<()> {
        let built = self.built.get_or_init(|| {
            let built = tempfile::tempdir()?;
            self.case.build(&self.compiler, built.path())?;
            self.library.iter().try_for_each(|library| self.case.build_library(library, built.path()))?;
            Ok(built)
        });
        for file in built.as_ref().map_err(|error| anyhow!("{error:#}"))?.path().read_dir()?.flatten() {
            std::fs::hard_link(file.path(), folder.join(file.file_name()))?;
        }
        Ok(())
    }

    fn trial(
        self: &Arc<Self>,
        group: &str,
        check: impl FnOnce(&Case, &Path) -> Result<()> + Send + 'static,
    ) -> Trial {
        let program = Arc::clone(self);
        Trial::test(format!("{group}::{}", self.title), move || {
            let folder = tempfile::tempdir()?;
            let outcome = program.copy_to(folder.path()).and_then(|()| check(&program.case, folder.path()));
            outcome.map_err(|error| format!("{error:#}").into())
        })
    }

    fn passes(self: &Arc<Self>, group: &str, runner: Runner) -> Trial {
        self.trial(group, move |case, folder| case.check(&runner, folder))
    }

    fn passes_remotely(self: &Arc<Self>, group: &str, runner: Runner) -> Trial {
        let refusal = match SHARING.contains(&&*self.case.name()) {
            true => "shares no memory with the host",
            false if self.case.needs_unified_memory() => {
                "is remote, and the program requires unified shared memory"
            }
            false => return self.passes(group, runner),
        };
        self.trial(group, move |_, folder| {
            let output = runner.command().arg("./case").current_dir(folder).output()?;
            let said = String::from_utf8_lossy(&output.stderr);
            ensure!(!output.status.success() && said.contains(refusal), "{}\n{said}", output.status);
            Ok(())
        })
    }
}

fn cpu_compilers(scratch: &Path) -> Result<Vec<Compiler>> {
    let mut compilers = vec![Compiler::cpu22(), Compiler::cpu19(scratch)?];
    for given in std::env::var(MORE_COMPILERS).iter().flat_map(|list| list.split(';')) {
        let (version, command) = given.split_once('=').context("expected VERSION=COMMAND")?;
        let mut words = command.split_whitespace();
        let program = words.next().context("expected a command")?;
        compilers.push(Compiler::cpu(version.trim().parse()?, program, words.map(String::from).collect()));
    }
    Ok(compilers)
}

fn with_devlib(archs: &[&str]) -> Result<Compiler> {
    Compiler::with_devlib(OUTBOARD.as_ref(), CACHE.as_ref(), archs)
}

fn local() -> Runner {
    let prefix = [OUTBOARD, "run", "--"].map(Into::into).into();
    Runner { prefix, environment: Vec::new(), seconds: 120 }.with("XDG_CACHE_HOME", CACHE)
}

fn remote(mpi: Mpi, medium: Medium) -> Runner {
    mpi.runner(medium, OUTBOARD.as_ref(), &["run"], 2).with("XDG_CACHE_HOME", CACHE)
}

/// Gives the programs of the first compiler.
fn on_cpu(compilers: &[Compiler], trials: &mut Vec<Trial>) -> Result<Vec<Arc<Program>>> {
    let mut of_each = Vec::new();
    for compiler in compilers {
        let programs = Program::all_in(&["runtime", "cpu", "errors", "info", "tools"], compiler)?;
        for program in &programs {
            let (Program { title, case, .. }, version) = (&**program, compiler.version);
            trials.push(program.passes(&format!("clang{version}"), local()));
            // A program and its library may come from different compilers.
            let others = compilers.iter().filter(|other| other.version != version && case.suits(other));
            for other in others.filter(|_| case.headers("LIB").next().is_some()) {
                let mixed = Program::new(title, case, compiler, Some(other));
                trials.push(mixed.passes(&format!("clang{version}_with_{}", other.version), local()));
            }
        }
        of_each.push(programs);
    }
    let programs = Program::all_in(&["fortran", "devlib"], &with_devlib(&["cpu"])?)?;
    trials.extend(programs.iter().map(|program| program.passes("devlib", local())));
    Ok(of_each.swap_remove(0))
}

fn on_remote_cpus(programs: &[Arc<Program>], trials: &mut Vec<Trial>) -> Result<()> {
    // The flags for GPUs cut the number of rounds, which suits a round trip for each as well.
    let compiler = Compiler { is_for_gpu: true, ..Compiler::cpu22() };
    // Open MPI takes longer to start.
    let mpis = [Mpi::Open].into_iter().chain([Mpi::Mpich; 7]).cycle();
    for (program, mpi) in programs.iter().filter(|program| program.title.starts_with("runtime::")).zip(mpis) {
        let program = match program.case.headers("GPU FLAGS").next() {
            Some(_) => &Program::new(&program.title, &program.case, &compiler, None),
            None => program,
        };
        trials.push(program.passes_remotely("mpi", remote(mpi, Medium::SharedMemory)));
    }
    let ways = [(Mpi::Mpich, Medium::SharedMemory), (Mpi::Open, Medium::Loopback)].into_iter().cycle();
    for (program, (mpi, medium)) in Program::all_in(&["remote"], &compiler)?.iter().zip(ways) {
        trials.push(program.passes_remotely("mpi", remote(mpi, medium)));
    }
    Ok(())
}

fn on_test_drivers(trials: &mut Vec<Trial>) -> Result<()> {
    let (cuda_driver, hsa_driver) = (cuda::test_driver()?, hsa::test_driver()?);
    let on_cuda = local().with("LD_LIBRARY_PATH", &cuda_driver).with("FAKE_CUDA_GPUS", "2");
    let on_cuda = (on_cuda.with("FAKE_CUDA_STRICT_CONTEXT", "1"), "FAKE_CUDA_SEED");
    let on_hsa = local().with("LD_LIBRARY_PATH", &hsa_driver).with("FAKE_HSA_GPUS", "2");
    let on_hsa = (on_hsa.with("FAKE_HSA_EARLY_WAKES", "1"), "FAKE_HSA_SEED");
    let by_clang_19 = Compiler::nvidia(cuda::Release::Cuda13, &[90])?;
    let for_both =
        Program::all_in(&["runtime", "gpu", "devlib", "hsa"], &with_devlib(&["gfx90a", "sm_90"])?)?;
    for (group, (runner, seed_name), programs) in [
        ("cuda", &on_cuda, &Program::all_in(&["runtime", "gpu", "test-driver"], &by_clang_19)?),
        ("cuda_devlib", &on_cuda, &Program::all_in(&["gpu", "devlib"], &with_devlib(&["sm_90"])?)?),
        ("hsa", &on_hsa, &for_both),
    ] {
        for (seed, program) in programs.iter().enumerate() {
            let mut runner = runner.clone().with(seed_name, seed.to_string());
            if program.case.needs_unified_memory() {
                runner = runner.with("HSA_XNACK", "1");
            }
            trials.push(program.passes(group, runner));
        }
    }

    let on_worker = |driver: &PathBuf| {
        let mut runner = remote(Mpi::Mpich, Medium::SharedMemory).with("LD_LIBRARY_PATH", driver);
        // These cases send their output to standard error, which a worker's kernels do not follow.
        runner.prefix.splice(..0, ["sh", "-c", r#"exec "$@" >&2"#, "job"].map(Into::into));
        // The driver for AMD runs the PTX that it finds in the program, which a worker does not have.
        runner.with("FAKE_HSA_TWIN", "./case")
    };
    for (group, driver, title) in [
        ("mpi_cuda", &cuda_driver, "gpu::kernels_of_every_mode"),
        ("mpi_cuda", &cuda_driver, "gpu::faults_name_the_kernel"),
        ("mpi_hsa", &hsa_driver, "gpu::destructors_run_at_exit"),
        ("mpi_hsa", &hsa_driver, "devlib::kernels_print_and_assert"),
    ] {
        let program = for_both.iter().find(|program| program.title == title).context(title)?;
        trials.push(program.passes(group, on_worker(driver)));
    }
    Ok(())
}

fn main() -> Result<std::process::ExitCode> {
    let (scratch, mut trials) = (tempfile::tempdir()?, Vec::new());
    let programs = on_cpu(&cpu_compilers(scratch.path())?, &mut trials)?;
    on_remote_cpus(&programs, &mut trials)?;
    on_test_drivers(&mut trials)?;
    let mut arguments = Arguments::from_args();
    // An MPI job sleeps for much of its start and end.
    arguments.test_threads.get_or_insert(std::thread::available_parallelism()?.get() + 1);
    Ok(libtest_mimic::run(&arguments, trials).exit_code())
}
