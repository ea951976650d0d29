//! `outboard flags`.

use std::path::PathBuf;
use std::process::ExitCode;

use outboard_toolchain::{Arch, Compiler, Location, Request};

use crate::libdir;

#[derive(clap::Args)]
pub struct Arguments {
    /// The device to build for: cpu, sm_90, gfx90a and so on. Repeat it for several.
    #[arg(long, default_value = "cpu", value_delimiter = ',')]
    arch: Vec<Arch>,
    /// Print every flag for this compiler, in place of flags that suit both.
    #[arg(long, ignore_case = true)]
    compiler: Option<Name>,
    /// The clang, 22 or later, that prepares the device library. By default it is found on PATH.
    #[arg(long, value_name = "PROGRAM")]
    clang: Option<PathBuf>,
    /// The CUDA toolkit. By default it is found from CUDA_PATH, CUDA_HOME or PATH.
    #[arg(long, value_name = "FOLDER")]
    cuda_path: Option<PathBuf>,
    /// ROCm, for its math library. By default it is found from ROCM_PATH or in the usual places.
    #[arg(long, value_name = "FOLDER")]
    rocm_path: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Name {
    Clang,
    Flang,
}

fn location(given: Option<PathBuf>, variables: &[&str]) -> Location {
    let values = variables.iter().filter_map(std::env::var_os).filter(|value| !value.is_empty());
    Location { given, hints: values.map(PathBuf::from).collect() }
}

pub fn execute(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let Arguments { arch, compiler, clang, cuda_path, rocm_path } = arguments;
    let compiler = compiler.map(|name| match name {
        Name::Clang => Compiler::Clang,
        Name::Flang => Compiler::Flang,
    });
    let cuda = location(cuda_path, &["CUDA_PATH", "CUDA_HOME", "CUDA_ROOT"]);
    let request = Request { archs: arch, compiler, clang, cuda, rocm: location(rocm_path, &["ROCM_PATH"]) };
    let answer = outboard_toolchain::flags(&request, &libdir::for_linking()?, &libdir::cache()?)?;
    answer.warnings.iter().for_each(|warning| eprintln!("outboard: warning: {warning}"));
    crate::print(answer.flags.join(" ") + "\n")
}
