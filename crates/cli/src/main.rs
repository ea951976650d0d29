//! The `outboard` command.

mod check;
mod devices;
mod flags;
mod libdir;
mod record;
mod replay;
mod run;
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
    /// Run a program, and report its mapping bugs.
    Check(check::Arguments),
    /// Run a program, and save its kernels so that they can be replayed.
    Record(record::Arguments),
    /// Run recorded kernels again, to verify, time or tune them.
    Replay(replay::Arguments),
    #[command(hide = true)]
    Worker(worker::Arguments),
    /// Print the folder that holds the library under all its names.
    Libdir,
    /// List this machine's devices, and those that cannot be used with the reason.
    Devices {
        /// Print JSON.
        #[arg(long)]
        json: bool,
    },
}

fn execute(command: Command) -> anyhow::Result<ExitCode> {
    let output = match command {
        Command::Run(program) => return program.replace_process(),
        Command::Flags(arguments) => return flags::execute(arguments),
        Command::Check(arguments) => return check::execute(arguments),
        Command::Record(arguments) => return record::execute(arguments),
        Command::Replay(arguments) => return replay::execute(arguments),
        Command::Worker(arguments) => return worker::execute(arguments),
        Command::Libdir => [libdir::unpacked()?.into_os_string().into_vec(), b"\n".into()].concat(),
        Command::Devices { json } => devices::list(json).into(),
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
