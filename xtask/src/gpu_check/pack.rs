//! Builds the bundle.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use outboard_testkit::{Case, Compiler, succeed, workspace};

use super::*;
use crate::{bench, cargo, libdir, outboard, setup};

const MOST_BYTES: u64 = 60 << 20;
const SYSTEM: &str = "/usr/lib/x86_64-linux-gnu";
const SYSTEM_LIBRARIES: [&str; 5] = ["ld-linux", "libc.", "libm.", "libstdc++", "libgcc_s"];
const LLVM_RUNTIME: &str = "/usr/lib/llvm-22/lib/libomptarget.so.22.1";

#[derive(clap::Args)]
pub struct Options {
    /// The compute capabilities of the NVIDIA GPUs to build for.
    #[arg(long, default_values_t = [90], value_delimiter = ',')]
    sm: Vec<u32>,
    /// The AMD processors to build for.
    #[arg(long, default_values = ["gfx90a", "gfx942"], value_delimiter = ',')]
    gfx: Vec<String>,
}

/// Copies the libraries that a file loads, the C library among them, so that the machine's age is no matter.
fn copy_libraries(file: &Path, root: &Path) -> Result<()> {
    for line in String::from_utf8(succeed(Command::new("ldd").arg(file))?.stdout)?.lines() {
        if let Some(path) = line.split_whitespace().find(|word| word.starts_with('/')).map(Path::new) {
            let name = path.file_name().context("ldd printed no name")?.to_string_lossy();
            let is_system = SYSTEM_LIBRARIES.iter().any(|start| name.starts_with(start));
            fs::copy(path, root.join(if is_system { "system" } else { "lib" }).join(&*name))?;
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
        copy_libraries(&from, root)?;
    }
    for runtime in ["outboard", "llvm"] {
        symlink("libomptarget.so.19.1", root.join(runtime).join("libomptarget.so"))?;
    }
    fs::copy(workspace().join("bench/gpu.targets"), root.join("gpu.targets"))?;
    // NVIDIA's driver asks for these parts of the C library by their old names.
    for name in ["libdl.so.2", "libpthread.so.0", "librt.so.1"] {
        fs::copy(Path::new(SYSTEM).join(name), root.join("system").join(name))?;
    }
    // LLVM's runtime opens libomp by this name, and must find the copy that is loaded already.
    symlink("libomp.so.5", lib.join("libomp.so"))?;
    let script = format!(
        "#!/bin/sh\nhere=$(cd \"$(dirname \"$0\")\" && pwd)\nexec \"$here/{LOADER}\" --library-path \"$here/system:$here/lib\" \"$here/xtask\" gpu-check --bundle \"$here\" \"$@\"\n"
    );
    fs::write(root.join("run"), script)?;
    Ok(fs::set_permissions(root.join("run"), fs::Permissions::from_mode(0o755))?)
}

/// A folder of the bundle, with the compiler, the folders of cases and the benchmarks for it.
type Build = (&'static str, Compiler, &'static [&'static str], &'static [&'static str]);

fn builds(options: &Options, cache: &Path) -> Result<Vec<Build>> {
    const ALL: &[&str] = &[bench::PROGRAMS[0], bench::PROGRAMS[1], KERNELS];
    let sms: Vec<String> = options.sm.iter().map(|sm| format!("sm_{sm}")).collect();
    // The HSA test driver, on which the check can be rehearsed, needs a cubin beside each code object.
    let amd: Vec<&str> = options.gfx.iter().map(String::as_str).chain(["sm_90"]).collect();
    let (command, sms) = (outboard()?, sms.iter().map(String::as_str).collect::<Vec<_>>());
    let mut builds: Vec<Build> = vec![
        (
            AMD_WITH_DEVLIB,
            Compiler::with_devlib(&command, cache, &amd)?,
            &["runtime", "gpu", "devlib"],
            &bench::PROGRAMS,
        ),
        (NVIDIA_WITH_DEVLIB, Compiler::with_devlib(&command, cache, &sms)?, &["devlib"], &[KERNELS]),
    ];
    for (release, name) in RELEASES {
        builds.push((name, Compiler::nvidia(release, &options.sm)?, &["runtime", "gpu"], ALL));
    }
    Ok(builds)
}

fn build_programs((name, compiler, folders, benchmarks): &Build, root: &Path) -> Result<()> {
    let built = &root.join(name);
    fs::create_dir_all(built)?;
    for folder in *folders {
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
            case.build(compiler, &own)
                .with_context(|| format!("{} does not build for {name}", case.name()))?;
        }
    }
    benchmarks.iter().try_for_each(|benchmark| bench::build(compiler, benchmark, built).map(drop))
}

pub fn pack(options: &Options) -> Result<()> {
    setup::install(&[setup::CLANG, setup::TESTS, &["xz-utils"]].concat())?;
    let scratch = tempfile::tempdir()?;
    let root = &scratch.path().join("gpu-check");
    ["system", "lib", "outboard", "llvm", "sources"]
        .iter()
        .try_for_each(|folder| fs::create_dir_all(root.join(folder)))?;
    copy_runtimes(root)?;
    let builds = builds(options, scratch.path())?;
    std::thread::scope(|scope| {
        let threads: Vec<_> =
            builds.iter().map(|build| scope.spawn(move || build_programs(build, root))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a build does not panic"))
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
