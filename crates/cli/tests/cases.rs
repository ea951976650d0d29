//! Builds every program in `tests/cases` with each compiler, and runs it on the built command.

use std::path::Path;

use anyhow::{Context, Result};
use libtest_mimic::{Arguments, Trial};
use outboard_testkit::{Case, Compiler, Runner, cuda, hsa, workspace};

/// More compilers to try, such as `23=/opt/llvm23/bin/clang --gcc-toolchain=/usr`, separated by `;`.
const MORE_COMPILERS: &str = "TEST_CLANGS";

fn cpu_compilers(scratch: &Path) -> Result<Vec<Compiler>> {
    let mut compilers = vec![Compiler::cpu19(scratch)?, Compiler::cpu22()];
    for given in std::env::var(MORE_COMPILERS).iter().flat_map(|list| list.split(';')) {
        let (version, command) = given.split_once('=').context("expected VERSION=COMMAND")?;
        let mut words = command.split_whitespace();
        let program = words.next().context("expected a command")?;
        compilers.push(Compiler::cpu(version.trim().parse()?, program, words.map(String::from).collect()));
    }
    Ok(compilers)
}

fn trial(
    name: String,
    case: &Case,
    runner: &Runner,
    build: impl FnOnce(&Case, &Path) -> Result<()> + Send + 'static,
) -> Trial {
    let (case, runner) = (case.clone(), runner.clone());
    Trial::test(format!("{name}::{}", case.name()), move || {
        let folder = tempfile::tempdir()?;
        build(&case, folder.path())
            .and_then(|()| case.check(&runner, folder.path()))
            .map_err(|error| format!("{error:#}").into())
    })
}

fn main() -> Result<std::process::ExitCode> {
    let scratch = tempfile::tempdir()?;
    let runner = Runner {
        prefix: [env!("CARGO_BIN_EXE_outboard"), "run", "--"].map(Into::into).into(),
        environment: vec![("XDG_CACHE_HOME".into(), env!("CARGO_TARGET_TMPDIR").into())],
        seconds: 60,
    };
    let compilers = cpu_compilers(scratch.path())?;
    let mut trials = Vec::new();
    for folder in ["runtime", "cpu", "errors", "info", "tools"] {
        for case in Case::all_in(&workspace().join("tests/cases").join(folder))? {
            let suited = || compilers.iter().filter(|compiler| case.suits(compiler)).cloned();
            for program in suited() {
                let libraries: Vec<_> = match case.headers("LIB").next() {
                    // A program and its library may come from different compilers.
                    Some(_) => suited().filter(|library| library.version != program.version).collect(),
                    None => Vec::new(),
                };
                for library in libraries {
                    let (name, program) = (
                        format!("clang{}_with_{}::{folder}", program.version, library.version),
                        program.clone(),
                    );
                    trials.push(trial(name, &case, &runner, move |case, folder| {
                        case.build(&program, folder)?;
                        case.build_library(&library, folder)
                    }));
                }
                let name = format!("clang{}::{folder}", program.version);
                trials.push(trial(name, &case, &runner, move |case, folder| case.build(&program, folder)));
            }
        }
    }
    let with_devlib = |archs: &[&str]| {
        Compiler::with_devlib(
            env!("CARGO_BIN_EXE_outboard").as_ref(),
            env!("CARGO_TARGET_TMPDIR").as_ref(),
            archs,
        )
    };
    let compiler = with_devlib(&["cpu"])?;
    for folder in ["fortran", "devlib"] {
        for case in Case::all_in(&workspace().join("tests/cases").join(folder))? {
            let compiler = compiler.clone();
            trials.push(trial(format!("devlib::{folder}"), &case, &runner, move |case, folder| {
                case.build(&compiler, folder)
            }));
        }
    }
    let mut on_test_driver = Runner { seconds: 120, ..runner.clone() };
    on_test_driver.environment.push(("LD_LIBRARY_PATH".into(), cuda::test_driver()?.into()));
    on_test_driver.environment.push(("FAKE_CUDA_GPUS".into(), "2".into()));
    on_test_driver.environment.push(("FAKE_CUDA_STRICT_CONTEXT".into(), "1".into()));
    let mut on_hsa = Runner { seconds: 120, ..runner };
    on_hsa.environment.push(("LD_LIBRARY_PATH".into(), hsa::test_driver()?.into()));
    on_hsa.environment.push(("FAKE_HSA_GPUS".into(), "2".into()));
    on_hsa.environment.push(("FAKE_HSA_EARLY_WAKES".into(), "1".into()));
    let gpu_builds = [
        ("cuda", Compiler::nvidia(cuda::Release::Cuda13, &[90])?, &["runtime", "gpu", "test-driver"][..]),
        ("cuda_devlib", with_devlib(&["sm_90"])?, &["gpu", "devlib"]),
        ("hsa", with_devlib(&["gfx90a", "sm_90"])?, &["runtime", "gpu", "devlib", "hsa"]),
    ];
    for (name, compiler, folders) in gpu_builds {
        let (runner, seed_name) =
            if name == "hsa" { (&on_hsa, "FAKE_HSA_SEED") } else { (&on_test_driver, "FAKE_CUDA_SEED") };
        for folder in folders {
            let cases = Case::all_in(&workspace().join("tests/cases").join(folder))?;
            for (seed, case) in cases.iter().filter(|case| case.suits(&compiler)).enumerate() {
                let (compiler, mut runner) = (compiler.clone(), runner.clone());
                runner.environment.push((seed_name.into(), seed.to_string().into()));
                runner
                    .environment
                    .extend(case.needs_unified_memory().then(|| ("HSA_XNACK".into(), "1".into())));
                trials.push(trial(format!("{name}::{folder}"), case, &runner, move |case, folder| {
                    case.build(&compiler, folder)
                }));
            }
        }
    }
    Ok(libtest_mimic::run(&Arguments::from_args(), trials).exit_code())
}
