//! Builds the bundle.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use outboard_testkit::{Case, Compiler, succeed, workspace};

use super::{LOADER, RELEASES};
use crate::{bench, cargo, libdir, outboard, setup};

const MOST_BYTES: u64 = 60 << 20;
const SYSTEM: &str = "/usr/lib/x86_64-linux-gnu";
const LLVM_RUNTIME: &str = "/usr/lib/llvm-22/lib/libomptarget.so.22.1";

#[derive(clap::Args)]
pub struct Options {
    /// The compute capabilities to build for.
    #[arg(long, default_values_t = [90], value_delimiter = ',')]
    sm: Vec<u32>,
}

/// Copies the libraries that a file loads, the C library among them, so that the machine's age is no matter.
fn copy_libraries(file: &Path, folder: &Path) -> Result<()> {
    for line in String::from_utf8(succeed(Command::new("ldd").arg(file))?.stdout)?.lines() {
        if let Some(path) = line.split_whitespace().find(|word| word.starts_with('/')).map(Path::new) {
            fs::copy(path, folder.join(path.file_name().context("ldd printed no name")?))?;
        }
    }
    Ok(())
}

fn copy_runtimes(root: &Path) -> Result<()> {
    let (command, lib) = (outboard()?, root.join("lib"));
    cargo("build --release --quiet --package xtask")?;
    for (from, to) in [
        (libdir()?.join("libomptarget.so"), "outboard/libomptarget.so.19.1"),
        (command.clone(), "outboard/outboard"),
        (command.with_file_name("xtask"), "xtask"),
        (LLVM_RUNTIME.into(), "llvm/libomptarget.so.19.1"),
    ] {
        fs::copy(&from, root.join(to))?;
        copy_libraries(&from, &lib)?;
    }
    fs::copy(workspace().join("bench/gpu.targets"), root.join("gpu.targets"))?;
    // NVIDIA's driver asks for these parts of the C library by their old names.
    for name in ["libdl.so.2", "libpthread.so.0", "librt.so.1"] {
        fs::copy(Path::new(SYSTEM).join(name), lib.join(name))?;
    }
    // LLVM's runtime opens libomp by this name, and must find the copy that is loaded already.
    symlink("libomp.so.5", lib.join("libomp.so"))?;
    let script = format!(
        "#!/bin/sh\nhere=$(cd \"$(dirname \"$0\")\" && pwd)\nexec \"$here/{LOADER}\" --library-path \"$here/lib\" \"$here/xtask\" gpu-check --bundle \"$here\" \"$@\"\n"
    );
    fs::write(root.join("run"), script)?;
    Ok(fs::set_permissions(root.join("run"), fs::Permissions::from_mode(0o755))?)
}

fn build_programs(compiler: &Compiler, root: &Path, built: &Path) -> Result<()> {
    for folder in ["runtime", "gpu"] {
        for case in Case::all_in(&workspace().join("tests/cases").join(folder))?
            .iter()
            .filter(|case| case.suits(compiler))
        {
            fs::copy(
                &case.source,
                root.join("sources").join(case.source.file_name().context("a case has a name")?),
            )?;
            let own = built.join(case.name());
            fs::create_dir_all(&own)?;
            if case.build(compiler, &own).is_err() {
                println!(
                    "{} does not build for {}",
                    case.name(),
                    built.file_name().unwrap_or_default().display()
                );
            }
        }
    }
    bench::PROGRAMS.iter().try_for_each(|name| bench::build(compiler, name, built).map(drop))
}

pub fn pack(options: &Options) -> Result<()> {
    setup::install(&[setup::CLANG, setup::TESTS, &["xz-utils"]].concat())?;
    let scratch = tempfile::tempdir()?;
    let root = &scratch.path().join("gpu-check");
    ["lib", "outboard", "llvm", "sources"]
        .iter()
        .try_for_each(|folder| fs::create_dir_all(root.join(folder)))?;
    copy_runtimes(root)?;
    std::thread::scope(|scope| {
        let builds = RELEASES.map(|(release, name)| {
            scope.spawn(move || {
                build_programs(&Compiler::nvidia(release, &options.sm)?, root, &root.join(name))
            })
        });
        builds.into_iter().try_for_each(|build| build.join().expect("a build does not panic"))
    })?;
    let bundle = outboard()?.with_file_name("gpu-check.tar.xz");
    succeed(
        Command::new("tar")
            .args(["--use-compress-program=xz -T0", "-cf"])
            .arg(&bundle)
            .arg("gpu-check")
            .current_dir(scratch.path()),
    )?;
    let bytes = fs::metadata(&bundle)?.len();
    println!("{}: {:.1} MiB", bundle.display(), bytes as f64 / f64::from(1 << 20));
    ensure!(bytes <= MOST_BYTES, "the bundle is larger than 60 MiB");
    Ok(())
}
