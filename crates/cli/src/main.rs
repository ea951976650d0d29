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
mod run;
mod serve;
mod worker;

use std::io::{self, Write};
use std::os::unix::ffi::OsStringExt;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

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

fn execute(command: Command) -> anyhow::Result<ExitCode> {
    let output = match command {
        Command::Run(program) => return program.run(),
        Command::Flags(arguments) => return flags::execute(arguments),
        Command::Check(arguments) => return check::execute(arguments),
        Command::Profile(arguments) => return profile::execute(arguments),
        Command::Record(arguments) => return record::execute(arguments),
        Command::Replay(arguments) => return replay::execute(arguments),
        Command::Serve => return serve::execute(),
        Command::Doctor(arguments) => return doctor::execute(arguments),
        Command::Install(arguments) => {
            return install::execute(arguments, <Cli as clap::CommandFactory>::command());
        }
        Command::Worker(arguments) => return worker::execute(arguments),
        Command::Libdir => [libdir::unpacked()?.into_os_string().into_vec(), b"\n".into()].concat(),
        Command::Devices { json, job } => match devices::list(json, job)? {
            Some(list) => list.into(),
            None => return Ok(ExitCode::FAILURE),
        },
    };
    match io::stdout().write_all(&output) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}

fn main() -> ExitCode {
    execute(Cli::parse().command).unwrap_or_else(|error| {
        eprintln!("outboard: error: {error:#}");
        ExitCode::FAILURE
    })
}
