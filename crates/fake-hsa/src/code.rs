//! Loads a code object: its variables and kernels, each tied to its twin in the PTX.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use object::read::elf::ElfFile64;
use object::{LittleEndian as LE, Object, ObjectSection, ObjectSymbol, SymbolKind, elf};
use outboard_device::hsa::api::Handle;
use outboard_device::hsa::metadata::{self, KernelMetadata};
use outboard_device::image::Target;
use outboard_gpusim::memory::{Allocation, Kind, Owner, Request};

use crate::driver::Driver;
use crate::error::{Code, Error, Result, require};
use crate::topology::Gpu;
use crate::twin::{self, Program, Twin};

#[derive(Default)]
pub struct Executable {
    pub loaded: OnceLock<Loaded>,
    pub is_frozen: AtomicBool,
}

#[derive(Default)]
pub struct Loaded {
    pub symbols: BTreeMap<String, Arc<Symbol>>,
    program: Option<Program>,
    /// For what the PTX does not have.
    allocations: Vec<Arc<Allocation>>,
}

pub struct Symbol {
    pub agent: Handle,
    pub address: u64,
    pub bytes: u64,
    pub kernel: Option<Arc<Kernel>>,
}

pub struct Kernel {
    pub metadata: KernelMetadata,
    pub descriptor: Descriptor,
    /// OpenMP's execution mode.
    pub mode: u8,
    pub twin: Option<Twin>,
}

/// What the hardware reads of a kernel. The compiler writes it apart from the metadata.
pub struct Descriptor {
    pub group_bytes: u32,
    pub private_bytes: u32,
    pub argument_bytes: u32,
    pub has_dynamic_stack: bool,
}

impl Descriptor {
    fn parse(bytes: &[u8]) -> Option<Self> {
        let word = |at: usize| Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
        Some(Self {
            group_bytes: word(0)?,
            private_bytes: word(4)?,
            argument_bytes: word(8)?,
            has_dynamic_stack: word(56)? >> 11 & 1 == 1,
        })
    }
}

fn invalid(reason: impl ToString) -> Error {
    Code::InvalidCodeObject.because(reason)
}

/// The size and the first bytes of each variable that a loader can see.
fn variables<'a>(file: &ElfFile64<'a, LE>) -> Result<BTreeMap<&'a str, (u64, &'a [u8])>> {
    let mut found = BTreeMap::new();
    for symbol in file.dynamic_symbols().skip_while(|symbol| symbol.index().0 == 0) {
        let name = symbol.name().map_err(invalid)?;
        require!(!symbol.is_undefined() || symbol.is_weak(), InvalidCodeObject, "`{name}` is not defined");
        if let (SymbolKind::Data, Some(section)) = (symbol.kind(), symbol.section_index()) {
            let contents = file
                .section_by_index(section)
                .and_then(|section| section.data_range(symbol.address(), symbol.size()));
            found.insert(name, (symbol.size(), contents.map_err(invalid)?.unwrap_or_default()));
        }
    }
    Ok(found)
}

impl Loaded {
    pub fn new(driver: &Driver, gpu: &Gpu, bytes: &[u8]) -> Result<Self> {
        let Target::Amd(target) = Target::of(bytes) else { return Err(invalid("it is not for an AMD GPU")) };
        let file = ElfFile64::<LE>::parse(bytes).map_err(invalid)?;
        let header = file.elf_header();
        require!(
            header.e_type.get(LE) == elf::ET_DYN && header.e_ident.os_abi == 64,
            InvalidCodeObject,
            "it is not linked for HSA"
        );
        require!(
            gpu.isas().iter().any(|isa| target.rank(isa).is_some()),
            Incompatible,
            "code for {target} cannot run on {}",
            gpu.isas()[0]
        );
        let mut loaded = Self { program: Program::find(driver, gpu, bytes)?, ..Self::default() };
        let filled =
            loaded.add_symbols(driver, gpu, &variables(&file)?, metadata::kernels(bytes).map_err(invalid)?);
        filled.inspect_err(|_| loaded.unload(driver)).map(|()| loaded)
    }

    fn add_symbols(
        &mut self,
        driver: &Driver,
        gpu: &Gpu,
        variables: &BTreeMap<&str, (u64, &[u8])>,
        kernels: Vec<KernelMetadata>,
    ) -> Result<()> {
        let mut kernels: BTreeMap<_, _> =
            kernels.into_iter().map(|kernel| (kernel.symbol.clone(), kernel)).collect();
        for (&name, &(bytes, contents)) in variables {
            let kernel = kernels.remove(name).map(|metadata| {
                let environment = variables.get(&*format!("{}{}", metadata.name, twin::ENVIRONMENT));
                Ok(Arc::new(Kernel {
                    descriptor: Descriptor::parse(contents)
                        .ok_or_else(|| invalid(format!("`{name}` is cut short")))?,
                    mode: twin::mode(environment.map_or(&[], |(_, contents)| contents)),
                    twin: self.program.as_ref().and_then(|program| program.twin(driver, &metadata.name)),
                    metadata,
                }))
            });
            // A runtime must lay out its launches by the code object's own word.
            let in_ptx = self
                .program
                .as_ref()
                .filter(|_| !name.ends_with(twin::ENVIRONMENT))
                .and_then(|program| program.variable(name));
            let address = match in_ptx {
                Some(address) => address,
                None => self.allocate(driver, gpu, bytes, contents)?,
            };
            self.symbols.insert(
                name.into(),
                Arc::new(Symbol { agent: gpu.handle, address, bytes, kernel: kernel.transpose()? }),
            );
        }
        Ok(())
    }

    fn allocate(&mut self, driver: &Driver, gpu: &Gpu, len: u64, contents: &[u8]) -> Result<u64> {
        let (kind, owner) = (Kind::Variable { constant: false }, Owner(gpu.handle));
        let allocation = driver.space.allocate(Request { kind, owner, len, align: 1, budget: &gpu.memory });
        let allocation = self.allocations.push_mut(allocation.ok_or(Code::OutOfResources.quietly())?);
        allocation.initialize(contents);
        Ok(allocation.start)
    }

    pub fn unload(&self, driver: &Driver) {
        self.symbols.values().for_each(|symbol| drop(driver.symbols.remove(symbol.address)));
        self.allocations.iter().for_each(|allocation| driver.space.free(allocation));
        self.program.iter().for_each(|program| program.unload(driver));
    }
}
