//! Where a loaded image keeps its variables, and what else has a place of the loader's choice.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString};
use std::ptr::NonNull;

use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, SectionTable, Sym};
use object::{LittleEndian as LE, SectionIndex, elf};
use outboard_device::{Device, ENVIRONMENT_SYMBOL, Module, image::Target};

use outboard_devlib::services;

use crate::format::{Block, Landmark, Role};
use crate::{heap, memory};

type Header = elf::FileHeader64<LE>;
type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const ENVIRONMENT_BYTES: u64 = 48;
/// The sections of a CPU image that hold variables. The loader owns the other writable ones.
const DATA_SECTIONS: [&[u8]; 4] = [b".data", b".bss", b".ldata", b".lbss"];
/// The compiler's variables in which libomp keeps a lock, which means nothing to another process.
const LOCK_PREFIX: &str = ".gomp_critical_user_";

#[derive(Default)]
pub struct Layout {
    pub globals: Vec<Block>,
    /// Their names are the same in every process that loads the image.
    pub landmarks: Vec<Landmark>,
    pub libraries: BTreeSet<String>,
}

struct Symbol {
    name: String,
    section: SectionIndex,
    value: u64,
    bytes: u64,
    kind: u8,
}

fn symbols(sections: &SectionTable<Header>, image: &[u8], table: u32) -> Result<Vec<Symbol>> {
    let table = sections.symbols(LE, image, table)?;
    let symbol = |symbol: &elf::Sym64<LE>| {
        Ok(Symbol {
            name: String::from_utf8_lossy(table.symbol_name(LE, symbol)?).into_owned(),
            section: SectionIndex(symbol.st_shndx(LE).into()),
            value: symbol.st_value(LE),
            bytes: symbol.st_size(LE),
            kind: symbol.st_type(),
        })
    };
    table.iter().skip(1).map(symbol).collect()
}

impl Layout {
    /// For a GPU, this is best done before any kernel has changed the variables.
    pub fn of(device: &dyn Device, module: Module, image: &[u8]) -> Result<Self> {
        let mut layout = Self::default();
        match Target::of(image) {
            Target::HostCpu => layout.add_cpu_image(device, module, image)?,
            target => layout.add_gpu_image(device, module, image, matches!(target, Target::Nvidia { .. }))?,
        }
        Ok(layout)
    }

    fn add_landmark(&mut self, name: &str, address: u64, bytes: u64) {
        self.landmarks.push(Landmark { name: name.into(), address, bytes });
    }

    fn add_global(&mut self, name: &str, address: u64, bytes: u64) {
        // The device libraries' own variables are no result of the kernel's.
        let is_internal = ["__omp_rtl_", "__outboard_"].iter().any(|prefix| name.starts_with(prefix));
        // That record starts with the heap's address. The rest is about a mailbox, and a replay has its own.
        let bytes = if name.as_bytes() == services::SYMBOL.to_bytes() { 8 } else { bytes };
        let role = if is_internal { Role::Setting } else { Role::Global };
        self.globals.push(Block::new(address..address + bytes, role, Some(name.into())));
    }

    fn add_cpu_image(&mut self, device: &dyn Device, module: Module, image: &[u8]) -> Result<()> {
        let header = Header::parse(image)?;
        let sections = header.sections(LE, image)?;
        let address = |name: &CStr| Some(device.variable(module, name).ok()??.address);
        let (imports, exports): (Vec<_>, Vec<_>) =
            symbols(&sections, image, elf::SHT_DYNSYM)?.into_iter().partition(|symbol| symbol.section.0 == 0);
        let mut functions = exports.iter().filter(|symbol| symbol.kind == elf::STT_FUNC);
        let Some(base) =
            functions.find_map(|symbol| Some(address(&CString::new(&*symbol.name).ok()?)? - symbol.value))
        else {
            return Ok(());
        };
        let ends = header
            .program_headers(LE, image)?
            .iter()
            .map(|segment| segment.p_vaddr(LE) + segment.p_memsz(LE));
        self.add_landmark("the image", base, ends.max().unwrap_or(0));
        if let Some(record) = address(ENVIRONMENT_SYMBOL) {
            self.add_landmark(&ENVIRONMENT_SYMBOL.to_string_lossy(), record, ENVIRONMENT_BYTES);
            self.add_global(&ENVIRONMENT_SYMBOL.to_string_lossy(), record, ENVIRONMENT_BYTES);
        }
        for import in imports {
            let name = CString::new(&*import.name)?;
            // SAFETY: only the address is taken.
            let in_program = NonNull::new(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) });
            let (in_program, in_image) = (in_program.map(|found| found.addr().get()), address(&name));
            if device.info().is_in_process() {
                let local = in_program.or(in_image.map(|found| found as usize));
                heap::replacement(&name)
                    .or(local)
                    .inspect(|&found| self.add_landmark(&import.name, found as u64, 0));
                self.libraries.extend(local.and_then(library_at));
            } else {
                in_image.inspect(|&found| self.add_landmark(&import.name, found, 0));
                self.libraries.extend(in_program.and_then(library_at));
            }
        }

        let mut variables = symbols(&sections, image, elf::SHT_SYMTAB)?;
        variables.extend(exports);
        variables.sort_by_key(|symbol| symbol.value);
        for (index, section) in sections.enumerate() {
            if !DATA_SECTIONS.contains(&sections.section_name(LE, section)?) {
                continue;
            }
            let mut next = section.sh_addr(LE);
            let mut add = |name: &str, end: u64| {
                if next < end && !name.starts_with(LOCK_PREFIX) {
                    self.add_global(name, base + next, end - next);
                }
                next = next.max(end);
            };
            for symbol in variables.iter().filter(|symbol| symbol.section == index) {
                add("unnamed data of the image", symbol.value);
                add(&symbol.name, symbol.value + symbol.bytes);
            }
            add("unnamed data of the image", section.sh_addr(LE) + section.sh_size(LE));
        }
        Ok(())
    }

    /// A driver gives each variable a place of its own.
    fn add_gpu_image(
        &mut self,
        device: &dyn Device,
        module: Module,
        image: &[u8],
        is_cubin: bool,
    ) -> Result<()> {
        let sections = Header::parse(image)?.sections(LE, image)?;
        let mut relocated = Vec::new();
        for section in sections.iter() {
            let entry_bytes = match section.sh_type(LE) {
                elf::SHT_REL => size_of::<elf::Rel64<LE>>(),
                elf::SHT_RELA => size_of::<elf::Rela64<LE>>(),
                _ => continue,
            };
            let offsets =
                section.data(LE, image)?.chunks_exact(entry_bytes).filter_map(|entry| entry.first_chunk());
            relocated
                .extend(offsets.map(|&offset| (section.sh_info(LE) as usize, u64::from_le_bytes(offset))));
        }
        relocated.sort_unstable();
        for symbol in symbols(&sections, image, elf::SHT_SYMTAB)? {
            let Ok(section) = sections.section(symbol.section) else { continue };
            let is_writable = section.sh_flags(LE) & u64::from(elf::SHF_WRITE) != 0;
            let is_memory = match sections.section_name(LE, section)? {
                name if is_cubin => name.starts_with(b".nv.global") || name.starts_with(b".nv.constant"),
                _ => is_writable,
            };
            if !is_memory || symbol.bytes == 0 || symbol.kind == elf::STT_SECTION {
                continue;
            }
            let Some(variable) = device.variable(module, &CString::new(&*symbol.name)?)? else { continue };
            let bytes = if variable.bytes > 0 { variable.bytes as u64 } else { symbol.bytes };
            self.add_landmark(&symbol.name, variable.address, bytes);
            self.add_global(&symbol.name, variable.address, bytes);

            // No call gives a function's address, but the variables that start out with one do.
            let first = relocated.partition_point(|&slot| slot < (symbol.section.0, symbol.value));
            let slots = relocated[first..]
                .iter()
                .take_while(|&&(at, offset)| at == symbol.section.0 && offset + 8 <= symbol.value + bytes);
            let (offsets, mut values) = (slots.map(|(_, offset)| offset - symbol.value), Vec::new());
            if offsets.clone().next().is_some() {
                // SAFETY: each word lies within the variable.
                unsafe {
                    memory::read(device, offsets.clone().map(|at| (variable.address + at, 8)), &mut values)?
                };
            }
            for (offset, &value) in offsets.zip(values.as_chunks().0).filter(|(_, value)| **value != [0; 8]) {
                self.add_landmark(&format!("*({}+{offset})", symbol.name), u64::from_le_bytes(value), 0);
            }
        }
        Ok(())
    }
}

/// The shared library that holds an address, unless that is Outboard.
pub fn library_at(address: usize) -> Option<String> {
    // SAFETY: `dladdr` fills the record, whose path lives as long as the library.
    let path = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address as _, &mut info) != 0).then(|| CStr::from_ptr(info.dli_fname))?
    };
    let path = path.to_str().ok()?;
    let name = path.rsplit('/').next()?;
    (name.contains(".so") && !name.starts_with("libomptarget")).then(|| path.into())
}
