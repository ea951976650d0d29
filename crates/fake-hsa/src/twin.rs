//! The PTX that stands in for a code object: that of the cubin beside it in the same program.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use memchr::memmem;
use object::read::elf::ElfFile64;
use object::{LittleEndian as LE, Object, ObjectSection, ReadCache};
use outboard_gpusim::memory::{Allocation, Extent, Kind, Owner, Pitch, Region, Request};
use outboard_gpusim::{Kernel, LinkError, Module, host, ptx};

use crate::driver::Driver;
use crate::error::{Code, Result};
use crate::settings::SETTINGS;
use crate::topology::Gpu;

/// Ends the name of the variable that says how an OpenMP kernel is laid out.
pub const ENVIRONMENT: &str = "_kernel_environment";
const BARE: u8 = 0;
const GENERIC: u8 = 1;
const WITHOUT_LOOP: u8 = 6;
const WARP: u32 = 32;
const CUDA_MACHINE: u16 = 190;

pub fn mode(environment: &[u8]) -> u8 {
    environment.get(2).copied().unwrap_or(BARE)
}

pub struct Twin {
    pub module: Arc<Module>,
    pub kernel: Arc<Kernel>,
    mode: u8,
}

impl Twin {
    /// The block that gives the PTX as many OpenMP threads as the work-group has, within its own bound.
    /// A generic kernel keeps one wavefront, or one warp, for its sequential code.
    pub fn block(&self, threads: [u32; 3], mode: u8, wavefront: u32) -> [u32; 3] {
        if mode == BARE || mode == WITHOUT_LOOP {
            return threads;
        }
        let workers = threads[0].saturating_sub(if mode == GENERIC { wavefront } else { 0 });
        let all = workers + if self.mode == GENERIC { WARP } else { 0 };
        [all.clamp(1, self.kernel.max_threads.unwrap_or(u32::MAX)), threads[1], threads[2]]
    }
}

fn loaded_files() -> Vec<PathBuf> {
    unsafe extern "C" fn add(module: *mut libc::dl_phdr_info, _: usize, files: *mut c_void) -> c_int {
        // SAFETY: the loader gives each module a name, and the data is the list below.
        let (name, files) =
            unsafe { (CStr::from_ptr((*module).dlpi_name), &mut *files.cast::<Vec<PathBuf>>()) };
        files.push(OsStr::from_bytes(name.to_bytes()).into());
        0
    }
    // The program has no name in the list. If the loader was run by hand, only the arguments name it.
    let mut files = vec![PathBuf::from("/proc/self/exe")];
    // SAFETY: `add` is given the list that it expects, and the system's value is null or a C string.
    unsafe {
        let program = libc::getauxval(libc::AT_EXECFN) as *const std::ffi::c_char;
        files.extend(
            (!program.is_null()).then(|| OsStr::from_bytes(CStr::from_ptr(program).to_bytes()).into()),
        );
        libc::dl_iterate_phdr(Some(add), (&raw mut files).cast());
    }
    files
}

/// All the device images of a program or a library.
fn images(path: &Path) -> Option<Vec<u8>> {
    let cache = ReadCache::new(File::open(path).ok()?);
    Some(ElfFile64::<LE, _>::parse(&cache).ok()?.section_by_name(".llvm.offloading")?.data().ok()?.to_vec())
}

fn first_ptx(images: &[u8]) -> Option<Vec<String>> {
    memmem::find_iter(images, &object::elf::ELFMAG).find_map(|at| {
        let cubin = ElfFile64::<LE>::parse(&images[at..])
            .ok()
            .filter(|file| file.elf_header().e_machine.get(LE) == CUDA_MACHINE)?;
        host::ptx_in(&cubin).ok().filter(|texts| !texts.is_empty())
    })
}

fn find_texts(code_object: &[u8]) -> Option<Vec<String>> {
    let mut all = loaded_files().into_iter().filter_map(|path| images(&path));
    all.find(|images| memmem::find(images, code_object).is_some())
        .and_then(|images| first_ptx(&images))
        .or_else(|| {
            let path = SETTINGS.twin.as_ref()?;
            images(path)
                .map_or_else(|| Some(vec![std::fs::read_to_string(path).ok()?]), |images| first_ptx(&images))
        })
}

fn copy(driver: &Driver, variable: &Allocation, bytes: &mut [u8], to_device: bool) -> Option<()> {
    let (extent, pitch) = (Extent::linear(bytes.len() as u64), Pitch::default());
    // SAFETY: the slice outlives the copy.
    let host = unsafe { Region::pageable(bytes.as_mut_ptr() as u64, extent, pitch) };
    let device = Region::allocated(&driver.space, variable.start, extent, pitch).ok()?;
    if to_device { device.copy_from(&host) } else { host.copy_from(&device) }.ok()
}

pub struct Program {
    module: Arc<Module>,
    /// The arrays of constructors and of destructors.
    lists: Vec<Arc<Allocation>>,
}

impl Program {
    pub fn find(driver: &Driver, gpu: &Gpu, code_object: &[u8]) -> Result<Option<Self>> {
        let Some(texts) = find_texts(code_object) else { return Ok(None) };
        let invalid =
            |error: &dyn std::fmt::Display| Code::InvalidCodeObject.because(format!("its PTX: {error}"));
        let units = texts
            .iter()
            .map(|text| ptx::parse(text).map_err(|error| invalid(&error)))
            .collect::<Result<Vec<_>>>()?;
        let module = match Module::link(&units, &driver.space, Owner(gpu.handle), &gpu.memory) {
            Err(LinkError::OutOfMemory(_)) => return Err(Code::OutOfResources.quietly()),
            linked => Arc::new(linked.map_err(|error| invalid(&error))?),
        };
        let mut program = Self { module, lists: Vec::new() };
        program.lists = ["init", "fini"]
            .into_iter()
            .filter_map(|kind| program.link_list(driver, gpu, kind, &units))
            .collect();
        Ok(Some(program))
    }

    /// AMD's linker makes an array of the constructors, but NVIDIA's leaves a variable for each.
    fn link_list(
        &self,
        driver: &Driver,
        gpu: &Gpu,
        kind: &str,
        units: &[ptx::Unit],
    ) -> Option<Arc<Allocation>> {
        let prefix = format!("__{kind}_array_object_");
        let mut names: Vec<&str> =
            units.iter().flat_map(|unit| &unit.variables).map(|variable| variable.name).collect();
        names.retain(|name| name.starts_with(&prefix));
        names.sort_by_key(|name| name.rsplit('_').next().and_then(|priority| priority.parse::<u32>().ok()));
        let mut pointers = vec![[0; 8]; names.len()];
        for (name, pointer) in names.iter().zip(&mut pointers) {
            copy(driver, self.module.variable(name)?, pointer, false)?;
        }
        let [start, end] =
            ["start", "end"].map(|bound| self.module.variable(&format!("__{kind}_array_{bound}")));
        let (start, end, len) = (start?, end?, size_of_val(&*pointers) as u64);
        let request = Request {
            kind: Kind::Variable { constant: true },
            owner: Owner(gpu.handle),
            len,
            align: 1,
            budget: &gpu.memory,
        };
        let array = driver.space.allocate(request)?;
        array.initialize(pointers.as_flattened());
        // As in the CUDA back end, a byte of slack makes LLVM's loop run a lone destructor.
        let slack = u64::from(kind == "fini" && names.len() == 1);
        copy(driver, start, &mut (array.start - slack).to_le_bytes(), true)?;
        copy(driver, end, &mut (array.start + len).to_le_bytes(), true).map(|()| array)
    }

    /// PTX has no dots in its names.
    pub fn variable(&self, name: &str) -> Option<u64> {
        self.module.variable(&name.replace('.', "_$_")).map(|variable| variable.start)
    }

    pub fn twin(&self, driver: &Driver, name: &str) -> Option<Twin> {
        let name = name.replace("amdgcn.device.", "nvptx$device$");
        let (kernel, mut environment) =
            (self.module.kernels().iter().find(|kernel| kernel.name == name)?, [0; 3]);
        self.module
            .variable(&(name + ENVIRONMENT))
            .and_then(|variable| copy(driver, variable, &mut environment, false));
        Some(Twin { module: Arc::clone(&self.module), kernel: Arc::clone(kernel), mode: mode(&environment) })
    }

    pub fn unload(&self, driver: &Driver) {
        self.module.unload();
        self.lists.iter().for_each(|list| driver.space.free(list));
    }
}
