//! Finds ROCm's math library. Kernels that use no math function build without it.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::{AMDGPU_IR, Arch, Setup};

pub const TRIPLE: &str = "amdgcn-amd-amdhsa";

const USUAL_ROOTS: [&str; 3] = ["/opt/rocm", "/usr/lib/x86_64-linux-gnu", "/usr/lib64"];
const PLACES: [&str; 3] = ["amdgcn/bitcode", "lib/amdgcn/bitcode", "."];

/// A file of ROCm's that defines one number. clang insists on it, though an older ROCm lacks it.
#[derive(Hash)]
struct Constant {
    file: String,
    name: &'static str,
    value: u32,
}

impl Constant {
    /// The math library does not use it.
    fn abi() -> Self {
        Self { file: "oclc_abi_version_600.bc".into(), name: "ABI", value: 600 }
    }

    /// Such as 9010 for gfx90a. An older math library asks it only whether a GPU has what gfx9 has.
    fn isa(processor: &str) -> Option<Self> {
        let digits = &processor["gfx".len()..];
        let (major, rest) = digits.split_at_checked(digits.len().checked_sub(2)?)?;
        let rest = u32::from_str_radix(rest, 16).ok()?;
        let value = u32::from(major.parse::<u8>().ok()?) * 1000 + rest / 16 * 100 + rest % 16;
        Some(Self { file: isa_file(processor), name: "ISA", value })
    }

    fn ir(&self) -> String {
        format!(
            "@__oclc_{}_version = weak_odr protected addrspace(4) constant i32 {}\n",
            self.name, self.value
        )
    }
}

fn isa_file(processor: &str) -> String {
    format!("oclc_isa_version_{}.bc", &processor["gfx".len()..])
}

/// Settings that older math libraries read, and that clang no longer links.
const OLD_SWITCHES: [&str; 2] = ["oclc_daz_opt_off.bc", "oclc_correctly_rounded_sqrt_on.bc"];

impl Setup<'_> {
    fn amd_names(&self) -> impl Iterator<Item = &str> {
        self.request.archs.iter().filter_map(|arch| match arch {
            Arch::Amd(name) => name.split(':').next(),
            _ => None,
        })
    }

    /// One that knows every processor is the first choice.
    fn find_math_library(&self) -> Option<PathBuf> {
        let roots = self.request.rocm.roots(USUAL_ROOTS.map(Into::into));
        let knows = |folder: &Path, name: &str| folder.join(isa_file(name)).exists();
        let folders = roots.iter().flat_map(|root| PLACES.map(|place| root.join(place)));
        folders
            .filter_map(|folder| folder.canonicalize().ok())
            .filter(|folder| folder.join("ocml.bc").exists())
            .filter(|folder| {
                self.amd_names().all(|name| knows(folder, name) || Constant::isa(name).is_some())
            })
            .min_by_key(|folder| !self.amd_names().all(|name| knows(folder, name)))
    }

    pub(crate) fn add_amd(&mut self) -> Result<()> {
        self.clang.require("ld.lld", "On Debian or Ubuntu: apt-get install lld-22")?;
        self.link_bitcode(TRIPLE, AMDGPU_IR)?;
        let Some(installed) = self.find_math_library() else {
            let lacking = format!(
                "ROCm's device libraries for {} were not found",
                self.amd_names().collect::<Vec<_>>().join(" and ")
            );
            ensure!(self.request.rocm.given.is_none(), "{lacking} under --rocm-path");
            self.flags.warnings.push(format!(
                "{lacking}, so kernels that call math functions will not link\n  Set ROCM_PATH, or on Debian or Ubuntu: apt-get install rocm-device-libs"
            ));
            self.flags.clang.extend(["-Xarch_amdgcn", "-nogpulib"].map(String::from));
            self.flags.flang.push("-nogpulib".into());
            return Ok(());
        };
        let constants: Vec<_> = self.amd_names().filter_map(Constant::isa).chain([Constant::abi()]).collect();
        let folder = self.cache.folder("rocm", (&self.clang, &installed, &constants), |folder| {
            for entry in fs::read_dir(&installed)? {
                let entry = entry?;
                symlink(entry.path(), folder.join(entry.file_name()))?;
            }
            constants.iter().try_for_each(|constant| match folder.join(&constant.file) {
                file if file.exists() => Ok(()),
                file => self.clang.compile(&constant.ir(), TRIPLE, &["-emit-llvm", "-nogpulib"], &file),
            })
        })?;
        self.flags.both.push(format!("--rocm-device-lib-path={folder}"));
        for file in OLD_SWITCHES.iter().filter(|file| installed.join(file).exists()) {
            self.link_with(TRIPLE, format!("{folder}/{file}"));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_processor_has_the_number_that_rocm_gives_it() {
        let values = ["gfx90a", "gfx942", "gfx1100", "gfx11-generic", "gfx"]
            .map(|name| Some(Constant::isa(name)?.value));
        assert_eq!(values, [Some(9010), Some(9402), Some(11000), None, None]);
    }
}
