//! Finds the PTX in what a program hands to `cuModuleLoadData`, and checks that it suits the GPU.

use std::collections::BTreeMap;
use std::ffi::CStr;

use object::elf::{ET_EXEC, FileHeader64};
use object::read::elf::{ElfFile64, FileHeader};
use object::{LittleEndian as LE, Object, ObjectSection, ObjectSymbol, SymbolIndex};
use outboard_gpusim::host::ptx_in;
use outboard_gpusim::ptx::Unit;

use crate::error::{Code, Error, Result};
use crate::settings::SETTINGS;

const CUDA_MACHINE: u16 = 190;
const FATBIN_MAGIC: [u8; 4] = 0xBA55_ED50u32.to_le_bytes();

pub struct Image {
    pub texts: Vec<String>,
    /// The architecture of a cubin; `None` for plain PTX.
    pub sm: Option<u32>,
    /// How many registers `ptxas` gave each function.
    pub registers: BTreeMap<String, u32>,
}

fn invalid(reason: impl ToString) -> Error {
    Code::InvalidImage.because(reason)
}

impl Image {
    /// # Safety
    /// `start` must point to a whole ELF file, or to bytes that include a NUL.
    pub unsafe fn read(start: *const u8) -> Result<Self> {
        // SAFETY: an ELF header has a NUL too.
        let leading = unsafe { CStr::from_ptr(start.cast()) };
        if leading.to_bytes().starts_with(&FATBIN_MAGIC) {
            return Err(Code::NotSupported.because("the test driver does not read fat binaries"));
        }
        if !leading.to_bytes().starts_with(&object::elf::ELFMAG) {
            let text = leading.to_str().ok().filter(|text| text.contains(".version"));
            let text = text.ok_or_else(|| invalid("it is neither a cubin nor PTX"))?;
            return Ok(Self { texts: vec![text.into()], sm: None, registers: BTreeMap::new() });
        }
        // SAFETY: an ELF file starts with its header.
        let header = unsafe { std::slice::from_raw_parts(start, size_of::<FileHeader64<LE>>()) };
        let header = FileHeader64::<LE>::parse(header).map_err(invalid)?;
        let sm = cubin_architecture(header)?;
        let table_end =
            |start: u64, count: u16, size: u16| start.saturating_add(u64::from(count) * u64::from(size));
        let length = table_end(header.e_shoff(LE), header.e_shnum(LE), header.e_shentsize(LE))
            .max(table_end(header.e_phoff(LE), header.e_phnum(LE), header.e_phentsize(LE)));
        // SAFETY: the API passes no length, but a cubin ends with these two tables.
        let bytes = unsafe { std::slice::from_raw_parts(start, length as usize) };
        Self::from_cubin(&ElfFile64::parse(bytes).map_err(invalid)?, sm)
    }

    fn from_cubin(file: &ElfFile64<LE>, sm: u32) -> Result<Self> {
        let texts = ptx_in(file).map_err(invalid)?;
        Ok(Self { texts, sm: Some(sm), registers: register_counts(file).unwrap_or_default() })
    }

    /// `units` are the parsed texts.
    pub fn check_runs_on(&self, gpu_sm: u32, units: &[Unit]) -> Result<()> {
        // A suffix, as in `sm_90a`, ties code to exactly that architecture.
        let ties_elsewhere = |unit: &Unit| unit.target.ends_with('a') && target_sm(unit) != Some(gpu_sm);
        let unsuited = |code: Code, sm| code.because(format!("code for sm_{sm} cannot run on sm_{gpu_sm}"));
        if let Some(sm) = self.sm {
            if sm / 10 != gpu_sm / 10 || sm > gpu_sm || units.iter().any(ties_elsewhere) {
                return Err(unsuited(Code::NoBinaryForGpu, sm));
            }
            let rule = "the test driver needs the PTX inside a cubin: build it with -gline-tables-only";
            return Code::NotSupported.unless(!units.is_empty(), rule);
        }
        for unit in units {
            // CUDA 12.4 goes with PTX 8.4, and so on.
            let newest =
                ((SETTINGS.driver_version / 1000).saturating_sub(4), SETTINGS.driver_version % 1000 / 10);
            Code::UnsupportedPtxVersion.unless(unit.version <= newest, "the PTX is newer than the driver")?;
            let sm = target_sm(unit).ok_or_else(|| Code::InvalidPtx.because("the PTX names no target"))?;
            if sm > gpu_sm || ties_elsewhere(unit) {
                return Err(unsuited(Code::InvalidPtx, sm));
            }
        }
        Ok(())
    }
}

pub fn target_sm(unit: &Unit) -> Option<u32> {
    unit.target.strip_prefix("sm_")?.trim_end_matches(char::is_alphabetic).parse().ok()
}

fn cubin_architecture(header: &FileHeader64<LE>) -> Result<u32> {
    if header.e_machine(LE) != CUDA_MACHINE || header.e_type(LE) != ET_EXEC {
        return Err(invalid("the ELF file is not a linked cubin"));
    }
    let flags = header.e_flags(LE);
    let (sm, first_driver) = match header.e_ident.abi_version {
        7 => (flags & 0xFF, 0),
        // CUDA 12.8 brought this layout for sm_100 and later, and CUDA 13 for the rest.
        8 if flags >> 8 & 0xFF >= 100 => (flags >> 8 & 0xFF, 12080),
        8 => (flags >> 8 & 0xFF, 13000),
        version => return Err(invalid(format!("the cubin has the unknown ABI version {version}"))),
    };
    Code::InvalidImage
        .unless(SETTINGS.driver_version >= first_driver, "the cubin is newer than the driver")?;
    Ok(sm)
}

/// Reads `.nv.info`: records of a format, an attribute, and a 16-bit value or length of what follows.
fn register_counts(file: &ElfFile64<LE>) -> Option<BTreeMap<String, u32>> {
    const WITH_PAYLOAD: u8 = 4;
    const REGISTER_COUNT: u8 = 0x2F;
    let mut records = file.section_by_name(".nv.info")?.data().ok()?;
    let mut counts = BTreeMap::new();
    while let Some((&[format, attribute, low, high], rest)) = records.split_first_chunk() {
        let length = if format == WITH_PAYLOAD { u16::from_le_bytes([low, high]) } else { 0 };
        let payload;
        (payload, records) = rest.split_at_checked(length.into())?;
        if let (REGISTER_COUNT, (&[symbol, count], _)) = (attribute, payload.as_chunks()) {
            let symbol = file.symbol_by_index(SymbolIndex(u32::from_le_bytes(symbol) as usize)).ok()?;
            counts.insert(symbol.name().ok()?.into(), u32::from_le_bytes(count));
        }
    }
    Some(counts)
}
