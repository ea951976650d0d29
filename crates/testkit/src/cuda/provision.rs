//! Fetches and arranges the third-party parts of the GPU toolchain.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use anyhow::{Result, ensure};

use crate::{succeed, workspace};

// NVIDIA's wheels for CUDA 12 have no linker, and a whole program needs none if it is assembled as one.
// Clang hands only relocatable files to a linker, so the ELF type at byte 16 says that in between.
const WHOLE_PROGRAM_ASSEMBLER: &str = r#"#!/bin/sh -e
for word; do
  shift
  [ "$word" = --output-file ] && output=$1
  [ "$word" = -c ] || set -- "$@" "$word"
done
"$0.real" "$@"
printf '\1' | dd of="$output" bs=1 seek=16 conv=notrunc status=none
"#;
const COPYING_LINKER: &str = r#"#!/bin/sh -e
while [ $# -gt 1 ]; do
  [ "$1" = -o ] && output=$2
  shift
done
cp "$1" "$output"
printf '\2' | dd of="$output" bs=1 seek=16 conv=notrunc status=none
"#;

pub fn target_folder() -> PathBuf {
    workspace().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// Gives the named folder. If it is missing, `fill` gets an empty one and another for scratch. The
/// result appears by one rename, so nobody sees it half made, and of two processes the first wins.
pub fn ensure_folder(name: &str, fill: impl FnOnce(&Path, &Path) -> Result<()>) -> Result<PathBuf> {
    static ONE_THREAD: Mutex<()> = Mutex::new(());
    let _turn = ONE_THREAD.lock();
    let toolchains = target_folder().join("toolchains");
    let folder = toolchains.join(name);
    if folder.exists() {
        return Ok(folder);
    }
    let scratch = toolchains.join(format!(".{name}-{}", std::process::id()));
    let draft = scratch.join("draft");
    fs::create_dir_all(&draft)?;
    let made = fill(&draft, &scratch).and_then(|()| Ok(fs::rename(&draft, &folder)?));
    fs::remove_dir_all(&scratch)?;
    if folder.exists() { Ok(folder) } else { made.map(|()| folder) }
}

pub fn link_installed(installed: &str, link: &Path) -> Result<()> {
    ensure!(Path::new(installed).exists(), "{installed} is not installed");
    Ok(symlink(installed, link)?)
}

/// Moves each part from its place under `from` to its place under `to`.
fn arrange(from: &Path, to: &Path, parts: &[(&str, &str)]) -> Result<()> {
    parts.iter().try_for_each(|(old, new)| {
        let new = to.join(new);
        fs::create_dir_all(new.parent().unwrap_or(to))?;
        Ok(fs::rename(from.join(old), new)?)
    })
}

fn unpack_wheels(wheels: &[&str], folder: &Path) -> Result<()> {
    let install = ["-m", "pip", "install", "--no-deps", "--only-binary=:all:", "--no-compile", "--target"];
    succeed(Command::new("python3").args(install).arg(folder).args(wheels)).map(drop)
}

pub fn cuda13() -> Result<PathBuf> {
    ensure_folder("cuda-13.0", |folder, scratch| {
        unpack_wheels(
            &["nvidia-cuda-nvcc==13.0.88", "nvidia-nvvm==13.0.88", "nvidia-cuda-runtime==13.0.96"],
            scratch,
        )?;
        let parts = ["bin/ptxas", "bin/nvlink", "nvvm/libdevice", "include"].map(|part| (part, part));
        arrange(&scratch.join("nvidia/cu13"), folder, &parts)
    })
}

pub fn cuda12() -> Result<PathBuf> {
    ensure_folder("cuda-12.9", |folder, scratch| {
        unpack_wheels(&["nvidia-cuda-nvcc-cu12==12.9.86", "nvidia-cuda-runtime-cu12==12.9.79"], scratch)?;
        let parts = [
            ("cuda_nvcc/bin/ptxas", "bin/ptxas.real"),
            ("cuda_nvcc/nvvm/libdevice", "nvvm/libdevice"),
            ("cuda_runtime/include", "include"),
        ];
        arrange(&scratch.join("nvidia"), folder, &parts)?;
        [("bin/ptxas", WHOLE_PROGRAM_ASSEMBLER), ("bin/nvlink", COPYING_LINKER)].iter().try_for_each(
            |(name, script)| {
                fs::write(folder.join(name), script)?;
                Ok(fs::set_permissions(folder.join(name), fs::Permissions::from_mode(0o755))?)
            },
        )
    })
}

/// `libomp-19-dev` conflicts with later versions, so it is unpacked and not installed.
pub fn openmp19() -> Result<PathBuf> {
    ensure_folder("openmp-19", |folder, scratch| {
        let unpack = "apt-get download libomp-19-dev && dpkg -x libomp-19-dev*.deb .";
        succeed(Command::new("sh").args(["-c", unpack]).current_dir(scratch))?;
        let parts = [
            ("lib/clang/19/include", "include"),
            ("lib/libomptarget.devicertl.a", "lib/libomptarget.devicertl.a"),
            ("lib", "bitcode"),
        ];
        arrange(&scratch.join("usr/lib/llvm-19"), folder, &parts)?;
        link_installed("/usr/lib/llvm-19/lib/libomp.so.5", &folder.join("lib/libomp.so"))?;
        link_installed("/usr/lib/llvm-19/lib/libomptarget.so.19.1", &folder.join("lib/libomptarget.so"))
    })
}
