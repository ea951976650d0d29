//! The project's own tasks: `cargo xtask --help`.

mod bench;
mod setup;

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use outboard_testkit::{Compiler, succeed, workspace};

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Install clang, build Outboard and an example program, and run that on it.
    Example,
    /// Install the compilers, and run the format check, the lints and all tests.
    Test,
    /// Time Outboard beside LLVM 22 on the CPU device.
    Bench(bench::Options),
}

/// Runs a command with its output on the terminal.
fn run(command: &mut Command) -> Result<()> {
    let status =
        command.status().with_context(|| format!("cannot start {}", command.get_program().display()))?;
    ensure!(status.success(), "{command:?}: {status}");
    Ok(())
}

fn cargo(arguments: &str) -> Result<()> {
    run(Command::new(env!("CARGO")).args(arguments.split(' ')).current_dir(workspace()))
}

/// Builds the command, and gives its path.
fn outboard() -> Result<PathBuf> {
    cargo("build --release --quiet")?;
    Ok(std::env::current_exe()?.ancestors().nth(2).context("no target folder")?.join("release/outboard"))
}

fn libdir() -> Result<PathBuf> {
    Ok(String::from_utf8(succeed(Command::new(outboard()?).arg("libdir"))?.stdout)?.trim_end().into())
}

fn example() -> Result<()> {
    setup::install(setup::CLANG)?;
    let outboard = outboard()?;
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
    cargo("clippy --workspace --all-targets -- -D warnings")?;
    cargo("test --workspace --no-fail-fast")?;
    example()
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Example => example(),
        Task::Test => test(),
        Task::Bench(options) => bench::on_cpu(&options),
    }
}
