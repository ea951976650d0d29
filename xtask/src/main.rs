//! The project's own tasks: `cargo xtask --help`.

mod bench;
mod bench_fortran;
mod bench_remote;
mod gpu_check;
mod package;
mod setup;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use outboard_testkit::{Compiler, cuda, succeed, workspace};

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Install clang, build Outboard and an example program, and run that on it.
    Example,
    /// Install the compilers, and run the format check, the lints and all tests.
    Test,
    /// Time Outboard beside LLVM 22 on the CPU device.
    Bench(bench::Options),
    /// Run a command against a test driver, in place of a GPU's.
    Simulate {
        driver: Driver,
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
    /// Print the flags with which clang 19 builds programs for the test driver and for real GPUs.
    CudaFlags {
        #[arg(long, default_values_t = [90], value_delimiter = ',')]
        sm: Vec<u32>,
    },
    /// Build the bundle that checks and times Outboard on a machine with an NVIDIA or AMD GPU.
    GpuBundle(gpu_check::pack::Options),
    /// Leave a Debian package and a relocatable archive in dist/.
    Package(package::Options),
    /// Time Fortran beside C on the CPU device.
    BenchFortran,
    /// Time remote devices beside bare MPI.
    BenchRemote(bench_remote::Options),
    /// What the bundle's `run` script calls.
    #[command(hide = true)]
    GpuCheck(gpu_check::run::Options),
}

#[derive(Clone, clap::ValueEnum)]
enum Driver {
    Cuda,
    Hsa,
}

/// Runs a command with its output on the terminal.
fn run(command: &mut Command) -> Result<()> {
    let status =
        command.status().with_context(|| format!("cannot start {}", command.get_program().display()))?;
    ensure!(status.success(), "{command:?}: {status}");
    Ok(())
}

fn cargo_command(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.args(arguments.split(' ')).current_dir(workspace());
    command
}

fn cargo(arguments: &str) -> Result<()> {
    run(&mut cargo_command(arguments))
}

/// Builds the command, and gives its path.
fn outboard() -> Result<PathBuf> {
    cargo("build --release --quiet")?;
    built("release")
}

fn built(profile: &str) -> Result<PathBuf> {
    Ok(std::env::current_exe()?
        .ancestors()
        .nth(2)
        .context("no target folder")?
        .join(profile)
        .join("outboard"))
}

fn libdir() -> Result<PathBuf> {
    Ok(String::from_utf8(succeed(Command::new(outboard()?).arg("libdir"))?.stdout)?.trim_end().into())
}

fn example() -> Result<()> {
    setup::install(setup::CLANG)?;
    run_example(&outboard()?)
}

fn run_example(outboard: &Path) -> Result<()> {
    let program = outboard.with_file_name("heat");
    run(Compiler::cpu22()
        .command(&workspace().join("examples/heat.c"))
        .args(["-O2", "-g", "-lm", "-o"])
        .arg(&program))?;
    run(Command::new(outboard).args(["run", "--"]).arg(program).env("OMP_TARGET_OFFLOAD", "mandatory"))
}

fn test() -> Result<()> {
    setup::install(&[setup::CLANG, setup::TESTS].concat())?;
    cargo("fmt --all --check")?;
    let scripts = ["crates/profile/src/page", "crates/cli/tests/programs"];
    run(Command::new("eslint")
        .env("NODE_PATH", "/usr/share/nodejs")
        .args(["--format", "unix"])
        .args(scripts)
        .current_dir(workspace()))?;
    cargo("clippy --workspace --all-targets -- -D warnings")?;
    for device in ["cpu", "nvptx", "amdgpu"] {
        cargo(&format!(
            "clippy --package outboard-devlib -- -D warnings --cfg device --cfg device=\"{device}\""
        ))?;
    }
    cargo("test --workspace --no-fail-fast")?;
    let loom = "--package outboard-runtime --features loom --test interleavings";
    cargo(&format!("clippy {loom} -- -D warnings"))?;
    run(cargo_command(&format!("test {loom}")).env("LOOM_MAX_PREEMPTIONS", "3"))?;
    // The tests' command carries the same optimised library as a release.
    run_example(&built("debug")?)
}

/// `LD_LIBRARY_PATH` with these folders in front.
fn library_path(folders: impl IntoIterator<Item = PathBuf>) -> Result<OsString> {
    let inherited = std::env::var_os("LD_LIBRARY_PATH").filter(|path| !path.is_empty());
    Ok(std::env::join_paths(folders.into_iter().chain(inherited.iter().flat_map(std::env::split_paths)))?)
}

fn simulate(driver: Driver, command: &[OsString]) -> Result<()> {
    let path = library_path([match driver {
        Driver::Cuda => cuda::test_driver()?,
        Driver::Hsa => outboard_testkit::hsa::test_driver()?,
    }])?;
    let error = Command::new(&command[0]).args(&command[1..]).env("LD_LIBRARY_PATH", path).exec();
    Err(error).with_context(|| format!("cannot run {}", command[0].display()))
}

fn print_cuda_flags(sms: &[u32]) -> Result<()> {
    setup::install(setup::TESTS)?;
    println!("{}", Compiler::nvidia(cuda::Release::Cuda13, sms)?.flags.join(" "));
    Ok(())
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Example => example(),
        Task::Test => test(),
        Task::Bench(options) => bench::on_cpu(&options),
        Task::Simulate { driver, command } => simulate(driver, &command),
        Task::CudaFlags { sm } => print_cuda_flags(&sm),
        Task::GpuBundle(options) => gpu_check::pack::pack(&options),
        Task::Package(options) => package::build(options),
        Task::BenchRemote(options) => bench_remote::run(options),
        Task::BenchFortran => bench_fortran::run(),
        Task::GpuCheck(options) => gpu_check::run::run(&options),
    }
}
