//! Points some of an image's imports at other functions, by editing the image before it is loaded.
//!
//! An import becomes a hidden symbol with an absolute value, which the dynamic loader binds without
//! a search. That covers calls, function pointers and the image's own constructors alike.

use std::ffi::CStr;

use object::read::elf::{SectionHeader, Sym};
use object::{LittleEndian as LE, elf};

use crate::image;

type Symbol = elf::Sym64<LE>;

/// Binds each import to the address that `replacement` gives for its name, if any.
pub fn imports(image: &mut [u8], mut replacement: impl FnMut(&CStr) -> Option<usize>) -> object::Result<()> {
    let sections = image::sections(image)?;
    let symbols = sections.symbols(LE, &*image, elf::SHT_DYNSYM)?;
    let table_offset = sections.section(symbols.section())?.sh_offset(LE) as usize;
    let mut edits = Vec::new();
    for (index, symbol) in symbols.enumerate().filter(|(_, symbol)| symbol.is_undefined(LE)) {
        let name = [symbols.symbol_name(LE, symbol)?, b"\0"].concat();
        if let Some(address) = CStr::from_bytes_with_nul(&name).ok().and_then(&mut replacement) {
            let mut bound = *symbol;
            bound.set_st_info(elf::STB_GLOBAL, elf::STT_FUNC);
            bound.st_other = elf::STV_HIDDEN;
            bound.st_shndx.set(LE, elf::SHN_ABS);
            bound.st_value.set(LE, address as u64);
            edits.push((table_offset + index.0 * size_of::<Symbol>(), bound));
        }
    }
    for (offset, bound) in edits {
        image[offset..][..size_of::<Symbol>()].copy_from_slice(object::bytes_of(&bound));
    }
    Ok(())
}
