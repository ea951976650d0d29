//! Finds the parts of NVIDIA's toolkit that clang needs.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};

use crate::{Compiler, Location, NVPTX_IR, Setup};

pub const TRIPLE: &str = "nvptx64-nvidia-cuda";

/// Each part, where clang wants it, and then where the toolkit, conda and Debian put it.
const PARTS: [(&str, &[&str]); 4] = [
    ("bin/ptxas", &[]),
    ("bin/nvlink", &[]),
    ("nvvm/libdevice/libdevice.10.bc", &["lib/nvidia-cuda-toolkit/libdevice/libdevice.10.bc"]),
    ("include/cuda.h", &["targets/x86_64-linux/include/cuda.h"]),
];

const ASSEMBLER: &str = include_str!("ptxas.sh");

const ADVICE: &str = "Install the CUDA toolkit and put its bin folder on PATH, or get just these parts:
    pip install --no-deps --target ~/cuda 'nvidia-cuda-nvcc==13.0.*' 'nvidia-nvvm==13.0.*' 'nvidia-cuda-runtime==13.0.*'
    export CUDA_PATH=~/cuda/nvidia/cu13";

fn parts_in(root: &Path) -> Result<Vec<PathBuf>> {
    let find = |(place, others): &(&str, &[&str])| {
        let found = [place].into_iter().chain(*others).find_map(|place| root.join(place).canonicalize().ok());
        found.with_context(|| format!("{} has no {place}", root.display()))
    };
    PARTS.iter().map(find).collect()
}

fn find_parts(location: &Location) -> Result<Vec<PathBuf>> {
    let on_path =
        which::which("ptxas").into_iter().flat_map(|ptxas| [ptxas.canonicalize().ok(), Some(ptxas)]);
    let on_path = on_path.filter_map(|ptxas| Some(ptxas?.ancestors().nth(2)?.to_owned()));
    let usual = ["/usr/local/cuda", "/opt/cuda"].into_iter().map(PathBuf::from).filter(|root| root.exists());
    let roots = location.roots(on_path.chain(usual));
    let outcomes = roots.iter().map(|root| parts_in(root));
    outcomes
        .reduce(|first, next| first.or_else(|cause| next.or(Err(cause))))
        .unwrap_or(Err(anyhow!("ptxas is not on PATH")))
}

impl Setup<'_> {
    pub(crate) fn add_nvidia(&mut self) -> Result<()> {
        let parts = find_parts(&self.request.cuda).map_err(|cause| {
            anyhow!(
                "building for NVIDIA GPUs needs ptxas, nvlink, libdevice and cuda.h, but {cause}\n  {ADVICE}"
            )
        })?;
        let cuda = self.cache.folder("cuda", (&parts, ASSEMBLER), |folder| {
            PARTS.iter().zip(&parts).try_for_each(|((place, _), part)| {
                let link = folder.join(place);
                fs::create_dir_all(link.parent().unwrap_or(folder))?;
                symlink(part, link)
            })?;
            let ptxas = folder.join("bin/ptxas");
            fs::rename(&ptxas, ptxas.with_extension("real"))?;
            fs::write(&ptxas, ASSEMBLER)?;
            Ok(fs::set_permissions(ptxas, fs::Permissions::from_mode(0o755))?)
        })?;
        self.link_bitcode(TRIPLE, NVPTX_IR)?;
        self.flags.clang.extend([
            format!("--cuda-path={cuda}"),
            "-foffload-lto".into(),
            "-Wno-unknown-cuda-version".into(),
        ]);
        // flang has no flag that names the toolkit.
        ensure!(
            self.request.compiler != Some(Compiler::Flang) || which::which("ptxas").is_ok(),
            "flang needs ptxas on PATH\n  export PATH={:?}:$PATH",
            parts[0].parent().unwrap_or(&parts[0])
        );
        Ok(())
    }
}
