//! The `outboard` command.

mod devices;
mod libdir;
mod run;

use std::ffi::OsString;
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
    Run {
        program: OsString,
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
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
        Command::Run { program, arguments } => return run::replace_process(&program, &arguments),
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
