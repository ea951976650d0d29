//! A version of clang, set up to build for one kind of device.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::cuda::{Release, Toolkit};
use crate::succeed;

const CPU: &str = "-fopenmp-targets=x86_64-pc-linux-gnu";

#[derive(Clone, Debug)]
pub struct Compiler {
    pub version: u32,
    /// The C compiler's command.
    pub program: String,
    pub flags: Vec<String>,
    pub is_for_gpu: bool,
    pub least_optimization: &'static str,
}

impl Compiler {
    /// Debian's clang 22, linking against LLVM's runtime as users' programs do.
    pub fn cpu22() -> Self {
        Self::cpu(22, "clang-22", Vec::new())
    }

    /// Debian's clang 19, likewise. Its development package conflicts with 22's, so the files
    /// that it needs are borrowed through a folder made in `scratch`.
    pub fn cpu19(scratch: &Path) -> Result<Self> {
        let folder = scratch.join("clang19");
        std::fs::create_dir_all(&folder)?;
        for (name, original) in [
            ("omp.h", "/usr/lib/llvm-22/lib/clang/22/include/omp.h"),
            ("omp-tools.h", "/usr/lib/llvm-22/lib/clang/22/include/omp-tools.h"),
            ("libomp.so", "/usr/lib/llvm-19/lib/libomp.so.5"),
            ("libomptarget.so", "/usr/lib/llvm-19/lib/libomptarget.so.19.1"),
        ] {
            std::fs::copy(original, folder.join(name))?;
        }
        // The driver asks for this archive even when no GPU is a target.
        std::fs::write(folder.join("libomptarget.devicertl.a"), "!<arch>\n")?;
        Ok(Self::cpu(19, "clang-19", ["-I", "-L"].map(|flag| format!("{flag}{}", folder.display())).into()))
    }

    pub fn cpu(version: u32, program: &str, mut flags: Vec<String>) -> Self {
        flags.extend(["-fopenmp".into(), CPU.into()]);
        Self { version, program: program.into(), flags, is_for_gpu: false, least_optimization: "-O1" }
    }

    /// Debian's clang 19 with LLVM 19's device library, for GPUs such as sm_90.
    pub fn nvidia(release: Release, sms: &[u32]) -> Result<Self> {
        Ok(Self {
            version: 19,
            program: "clang-19".into(),
            flags: Toolkit::provision(release)?.flags(sms),
            is_for_gpu: true,
            least_optimization: if release == Release::Cuda12 { "-O2" } else { "-O1" },
        })
    }

    /// Debian's clang 22, or its flang for Fortran, with Outboard's device library. `outboard` is the built
    /// command, which keeps its files under `cache`.
    pub fn with_devlib(outboard: &Path, cache: &Path, archs: &[&str]) -> Result<Self> {
        let mut command = Command::new(outboard);
        command.args(["flags", "--arch", &archs.join(",")]).env("XDG_CACHE_HOME", cache);
        if archs.iter().any(|arch| arch.starts_with("sm_")) {
            command.arg("--cuda-path").arg(Toolkit::provision(Release::Cuda13)?.cuda_path());
        }
        let flags =
            String::from_utf8(succeed(&mut command)?.stdout)?.split_whitespace().map(String::from).collect();
        Ok(Self {
            version: 22,
            program: "clang-22".into(),
            flags,
            is_for_gpu: archs != ["cpu"],
            least_optimization: "-O1",
        })
    }

    /// As [`Self::nvidia`] for sm_90, and for these AMD processors too, with no math library.
    pub fn amd19(processors: &[impl AsRef<str>]) -> Result<Self> {
        let mut compiler = Self::nvidia(Release::Cuda13, &[90])?;
        compiler.flags.extend(processors.iter().map(|name| format!("--offload-arch={}", name.as_ref())));
        compiler.flags.extend(["-nogpulib", "-foffload-lto", "-lomptarget.devicertl"].map(String::from));
        Ok(compiler)
    }

    /// The caller adds the optimisation level, the libraries and the output.
    pub fn command(&self, source: &Path) -> Command {
        let is_fortran = source.extension().is_some_and(|extension| extension == "f90");
        let mut command = Command::new(if is_fortran {
            self.program.replace("clang", "flang")
        } else {
            self.program.clone()
        });
        if source.extension().is_some_and(|extension| extension == "cpp") {
            command.arg("--driver-mode=g++");
        }
        // Or the linker reads all of libLLVM, which LLVM's runtime needs, and a build takes twice as long.
        command.args(&self.flags).arg("-Wl,--allow-shlib-undefined").arg(source);
        command
    }
}
