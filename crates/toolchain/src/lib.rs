//! What clang and flang need to build programs with Outboard's device library.
//!
//! The crate carries the library as LLVM IR. The user's own clang turns that into files in the cache.

mod amd;
mod arch;
mod cache;
mod clang;
mod config;
mod nvidia;

use std::path::{Path, PathBuf};

use anyhow::Result;
pub use arch::Arch;
use cache::Cache;
use clang::Clang;
pub use config::private_folder;

const CPU_IR: &str = include_str!(concat!(env!("OUT_DIR"), "/cpu.ll"));
const CPU_LOOPS_IR: &str = include_str!(concat!(env!("OUT_DIR"), "/cpu_loops.ll"));
const NVPTX_IR: &str = include_str!(concat!(env!("OUT_DIR"), "/nvptx.ll"));
const AMDGPU_IR: &str = include_str!(concat!(env!("OUT_DIR"), "/amdgpu.ll"));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compiler {
    Clang,
    Flang,
}

/// What to build for, and where the tools are if they should not be searched for.
#[derive(Debug, Default)]
pub struct Request {
    pub archs: Vec<Arch>,
    /// Without one, the flags suit both.
    pub compiler: Option<Compiler>,
    pub clang: Option<PathBuf>,
    pub cuda: Location,
    pub rocm: Location,
}

/// Where a vendor's files are.
#[derive(Debug, Default)]
pub struct Location {
    /// If there is one, no other place is tried.
    pub given: Option<PathBuf>,
    /// Tried before the usual places.
    pub hints: Vec<PathBuf>,
}

impl Location {
    fn roots(&self, usual: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
        match &self.given {
            Some(root) => vec![root.clone()],
            None => self.hints.iter().cloned().chain(usual).collect(),
        }
    }
}

#[derive(Debug)]
pub struct Answer {
    /// A shell splits them back into these words.
    pub flags: Vec<String>,
    /// What programs will have to do without.
    pub warnings: Vec<String>,
}

/// Each compiler refuses some of the other's flags.
#[derive(Debug, Default, Hash)]
struct Flags {
    /// Those that choose the devices. They hold no path.
    devices: Vec<String>,
    both: Vec<String>,
    clang: Vec<String>,
    flang: Vec<String>,
    warnings: Vec<String>,
}

struct Setup<'a> {
    request: &'a Request,
    clang: Clang,
    cache: Cache,
    flags: Flags,
}

impl Setup<'_> {
    fn link_with(&mut self, triple: &str, argument: String) {
        self.flags.both.extend([format!("-Xoffload-linker-{triple}"), argument]);
    }

    /// A GPU's library is bitcode, so that it is optimised together with each kernel.
    fn link_bitcode(&mut self, triple: &str, ir: &str) -> Result<()> {
        let folder = self.cache.folder(triple, (&self.clang, ir), |folder| {
            // clang asks for LLVM's library by this name.
            std::fs::write(folder.join("libompdevice.a"), "!<arch>\n")?;
            self.clang.compile(ir, triple, &["-emit-llvm", "-nogpulib"], &folder.join("devlib.bc"))
        })?;
        self.link_with(triple, format!("-L{folder}"));
        self.link_with(triple, format!("{folder}/devlib.bc"));
        Ok(())
    }

    fn add_cpu(&mut self) -> Result<()> {
        let triple = self.clang.triple.clone();
        let folder = self.cache.folder("cpu", (&self.clang, CPU_IR), |folder| {
            let flags = ["-fPIC", "-ffunction-sections", "-fdata-sections"];
            self.clang.compile(CPU_IR, &triple, &flags, &folder.join("devlib.o"))?;
            self.clang.compile(CPU_LOOPS_IR, &triple, &["-fPIC", "-emit-llvm"], &folder.join("loops.bc"))
        })?;
        self.link_with(&triple, format!("{folder}/devlib.o"));
        // An image that does not allocate must lose the heap's mark.
        self.link_with(&triple, "--gc-sections".into());
        // flang has no link-time optimisation for this device, and a loop is only fast with its body inlined.
        let loops = ["-Xflang", "-mlink-builtin-bitcode", "-Xflang", &format!("{folder}/loops.bc")];
        self.flags.flang.extend(loops.map(String::from));
        Ok(())
    }

    fn choose_devices(&mut self) {
        let (archs, devices) = (&self.request.archs, &mut self.flags.devices);
        devices.push("-fopenmp".into());
        if !archs.contains(&Arch::Cpu) {
            return devices.extend(archs.iter().map(|arch| format!("--offload-arch={arch}")));
        }
        let mut triples = vec![&*self.clang.triple];
        for (arch, triple) in archs.iter().filter_map(|arch| Some((arch, arch.gpu_triple()?))) {
            triples.extend(Some(triple).filter(|triple| !triples.contains(triple)));
            devices.extend([format!("-Xopenmp-target={triple}"), format!("--offload-arch={arch}")]);
        }
        devices.push(format!("-fopenmp-targets={}", triples.join(",")));
    }
}

/// Prepares what the request needs under `cache`, and gives the flags. `libdir` holds the runtime.
pub fn flags(request: &Request, libdir: &Path, cache: &Path) -> Result<Answer> {
    let (libdir, cache) = (cache::name_of(libdir)?, Cache::new(cache)?);
    let clang = Clang::find(request.clang.as_deref())?;
    let mut setup = Setup { request, clang, cache, flags: Flags::default() };
    setup.choose_devices();
    setup.flags.both.extend([format!("-L{libdir}"), "-rpath".into(), libdir.into()]);
    let has = |is_kind: fn(&Arch) -> bool| request.archs.iter().any(is_kind);
    if has(|arch| matches!(arch, Arch::Nvidia(_))) {
        setup.add_nvidia()?;
    }
    if has(|arch| matches!(arch, Arch::Amd(_))) {
        setup.add_amd()?;
    }
    if has(|arch| *arch == Arch::Cpu) {
        setup.add_cpu()?;
    }
    setup.answer()
}
