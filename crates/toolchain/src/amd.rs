//! Finds ROCm's math library. Kernels that use no math function build without it.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Result, ensure};

use crate::{AMDGPU_IR, Arch, Setup};

pub const TRIPLE: &str = "amdgcn-amd-amdhsa";

const USUAL_ROOTS: [&str; 3] = ["/opt/rocm", "/usr/lib/x86_64-linux-gnu", "/usr/lib64"];
const PLACES: [&str; 3] = ["amdgcn/bitcode", "lib/amdgcn/bitcode", "."];

/// clang insists on this file, which only ROCm 6.3 and later have. The math library does not use it.
const ABI_FILE: &str = "oclc_abi_version_600.bc";
const ABI_IR: &str = "@__oclc_ABI_version = linkonce_odr protected addrspace(4) constant i32 600\n";

/// Settings that older math libraries read, and that clang no longer links.
const OLD_SWITCHES: [&str; 2] = ["oclc_daz_opt_off.bc", "oclc_correctly_rounded_sqrt_on.bc"];

impl Setup<'_> {
    fn amd_names(&self) -> impl Iterator<Item = &str> {
        self.request.archs.iter().filter_map(|arch| match arch {
            Arch::Amd(name) => name.split(':').next(),
            _ => None,
        })
    }

    fn find_math_library(&self) -> Option<PathBuf> {
        let roots: Vec<PathBuf> = match &self.request.rocm_path {
            Some(root) => vec![root.clone()],
            None => env::var_os("ROCM_PATH")
                .map(PathBuf::from)
                .into_iter()
                .chain(USUAL_ROOTS.map(Into::into))
                .collect(),
        };
        let serves = |folder: &Path, name: &str| {
            folder.join(format!("oclc_isa_version_{}.bc", &name["gfx".len()..])).exists()
        };
        let folders = roots.iter().flat_map(|root| PLACES.map(|place| root.join(place)));
        folders
            .filter_map(|folder| folder.canonicalize().ok())
            .find(|folder| self.amd_names().all(|name| serves(folder, name)))
    }

    pub(crate) fn add_amd(&mut self) -> Result<()> {
        self.clang.require("ld.lld", "On Debian or Ubuntu: apt-get install lld-22")?;
        self.link_bitcode(TRIPLE, AMDGPU_IR)?;
        let Some(installed) = self.find_math_library() else {
            let lacking = format!(
                "ROCm's device libraries for {} were not found",
                self.amd_names().collect::<Vec<_>>().join(" and ")
            );
            ensure!(self.request.rocm_path.is_none(), "{lacking} under --rocm-path");
            self.flags.warnings.push(format!(
                "{lacking}, so kernels that call math functions will not link\n  Set ROCM_PATH, or on Debian or Ubuntu: apt-get install rocm-device-libs"
            ));
            self.flags.clang.extend(["-Xarch_amdgcn", "-nogpulib"].map(String::from));
            self.flags.flang.push("-nogpulib".into());
            return Ok(());
        };
        let folder = self.cache.folder("rocm", (&self.clang, &installed), |folder| {
            for entry in fs::read_dir(&installed)? {
                let entry = entry?;
                symlink(entry.path(), folder.join(entry.file_name()))?;
            }
            match folder.join(ABI_FILE) {
                file if file.exists() => Ok(()),
                file => self.clang.compile(ABI_IR, TRIPLE, &["-emit-llvm", "-nogpulib"], &file),
            }
        })?;
        self.flags.both.push(format!("--rocm-device-lib-path={folder}"));
        for file in OLD_SWITCHES.iter().filter(|file| installed.join(file).exists()) {
            self.link_with(TRIPLE, format!("{folder}/{file}"));
        }
        Ok(())
    }
}
