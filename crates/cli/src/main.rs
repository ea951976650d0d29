//! The `outboard` command.

mod check;
mod devices;
mod doctor;
mod flags;
mod install;
mod libdir;
mod profile;
mod record;
mod remote;
mod replay;
mod reports;
mod run;
mod serve;
mod worker;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Context;
use clap::{CommandFactory, Parser, Subcommand};

/// An OpenMP offload runtime that replaces LLVM's libomptarget.
#[derive(Parser)]
#[command(name = "outboard", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a program on Outboard in place of LLVM's offload runtime.
    Run(run::Program),
    /// Print the flags that clang or flang needs to build a program for a device.
    Flags(flags::Arguments),
    /// Run a program, and report where its time went and which transfers were wasted.
    Profile(profile::Arguments),
    /// Run a program, and report its mapping bugs.
    // The library refuses them, with the reason.
    #[command(mut_arg("remote", |option| option.hide(true)), mut_arg("with_local", |option| option.hide(true)))]
    Check(check::Arguments),
    /// Run a program, and save its kernels so that they can be replayed.
    Record(record::Arguments),
    /// Run recorded kernels again, to verify, time or tune them.
    Replay(replay::Arguments),
    /// Offer this machine's devices to a program in the same MPI job.
    #[command(after_help = outboard_mpi::USAGE)]
    Serve,
    /// Say what a program holds, and which runtime and devices it would run on.
    Doctor(doctor::Arguments),
    /// Copy Outboard, with its header, manual and files for build systems, into a folder such as ~/.local.
    Install(install::Arguments),
    #[command(hide = true)]
    Worker(worker::Arguments),
    /// Print the folder that holds the library under all its names.
    Libdir,
    /// List this machine's devices, and those that cannot be used with the reason.
    Devices {
        /// Print JSON.
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        job: remote::Options,
    },
}

/// A reader that has gone is no error.
fn print(output: impl AsRef<[u8]>) -> anyhow::Result<ExitCode> {
    match io::stdout().write_all(output.as_ref()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(error).context("cannot write the output")
        }
        _ => Ok(ExitCode::SUCCESS),
    }
}

fn execute(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Run(program) => program.run(),
        Command::Flags(arguments) => flags::execute(arguments),
        Command::Profile(arguments) => profile::execute(arguments),
        Command::Check(arguments) => check::execute(arguments),
        Command::Record(arguments) => record::execute(arguments),
        Command::Replay(arguments) => replay::execute(arguments),
        Command::Serve => serve::execute(),
        Command::Doctor(arguments) => doctor::execute(arguments),
        Command::Install(arguments) => install::execute(arguments, Cli::command()),
        Command::Worker(arguments) => worker::execute(arguments),
        Command::Libdir => print([libdir::for_linking()?.as_os_str().as_encoded_bytes(), b"\n"].concat()),
        Command::Devices { json, job } => devices::list(json, job)?.map_or(Ok(ExitCode::FAILURE), print),
    }
}

fn main() -> ExitCode {
    execute(Cli::parse().command).unwrap_or_else(|error| {
        // A full or closed stream would make `eprintln` panic.
        let _ = writeln!(io::stderr(), "outboard: error: {error:#}");
        ExitCode::FAILURE
    })
}
