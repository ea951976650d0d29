//! Building programs for NVIDIA GPUs, and running them on the test driver.
//!
//! Each function makes what it needs under `target/toolchains` on first use, and is safe to call from
//! many threads and processes at once. These Debian packages must be installed: `clang-19`,
//! `clang-tools-19`, `libomp5-19` and `python3-pip`; for [`llvm22_runtime`], also `liboffload-22`.

mod provision;

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use provision::{ensure_folder, link_installed, target_folder};

use crate::{succeed, workspace};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    /// Builds whole programs only, through link-time optimisation, which clang 19 needs `-O2` for.
    Cuda12,
    Cuda13,
}

/// NVIDIA's assembler, linker, math library and headers, with LLVM 19's device runtime.
#[derive(Clone, Debug)]
pub struct Toolkit {
    release: Release,
    cuda: PathBuf,
    openmp: PathBuf,
}

impl Toolkit {
    /// Downloads the parts with `pip` and `apt-get`, unless they are there already.
    pub fn provision(release: Release) -> Result<Self> {
        let cuda = match release {
            Release::Cuda12 => provision::cuda12()?,
            Release::Cuda13 => provision::cuda13()?,
        };
        Ok(Self { release, cuda, openmp: provision::openmp19()? })
    }

    /// What `--cuda-path` takes. It has `bin/ptxas` and `include/cuda.h`.
    pub fn cuda_path(&self) -> &Path {
        &self.cuda
    }

    /// Flags with which clang 19 builds for each of `sms` (such as 90) and keeps the PTX in the cubins.
    /// It needs no environment. `-g` may follow, except at `-O0`, where `ptxas` rejects the result.
    pub fn flags(&self, sms: &[u32]) -> Vec<String> {
        let (cuda, openmp) = (self.cuda.display(), self.openmp.display());
        let mut flags = vec![
            "-fopenmp".into(),
            "-gline-tables-only".into(),
            "-Wno-unknown-cuda-version".into(),
            format!("--cuda-path={cuda}"),
            format!("--libomptarget-nvptx-bc-path={openmp}/bitcode"),
            format!("-I{openmp}/include"),
            format!("-L{openmp}/lib"),
        ];
        flags.extend(sms.iter().map(|sm| format!("--offload-arch=sm_{sm}")));
        flags.extend((self.release == Release::Cuda12).then(|| "-foffload-lto".into()));
        flags
    }
}

/// Builds the test driver, and gives a folder for `LD_LIBRARY_PATH` with `libcuda.so` and `libcuda.so.1`.
pub fn test_driver() -> Result<PathBuf> {
    build_driver("cuda", "libcuda.so")
}

pub(crate) fn build_driver(kind: &str, file: &str) -> Result<PathBuf> {
    let cargo = std::env::var_os("CARGO").unwrap_or("cargo".into());
    let mut build = Command::new(cargo);
    build
        .args(["build", "--release", "--package", &format!("outboard-fake-{kind}"), "--target-dir"])
        .arg(target_folder());
    succeed(build.current_dir(workspace()))?;
    ensure_folder(&format!("{kind}-test-driver"), |folder, _| {
        symlink(format!("../../release/libfake_{kind}.so"), folder.join(format!("{file}.1")))?;
        Ok(symlink(format!("{file}.1"), folder.join(file))?)
    })
}

/// A folder for `LD_LIBRARY_PATH` through which programs from clang 19 run on LLVM 22's runtime.
pub fn llvm22_runtime() -> Result<PathBuf> {
    ensure_folder("llvm22-runtime", |folder, _| {
        link_installed("/usr/lib/llvm-22/lib/libomptarget.so.22.1", &folder.join("libomptarget.so.19.1"))?;
        // The runtime opens libomp by this name. It must find the copy that is loaded already.
        link_installed("/usr/lib/x86_64-linux-gnu/libomp.so.5", &folder.join("libomp.so"))
    })
}
