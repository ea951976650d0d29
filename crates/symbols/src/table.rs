//! Looks a name up in a file's full symbol table, which the dynamic loader does not read.

use std::path::Path;

use object::read::elf::ElfFile64;
use object::{Object, ObjectSymbol};

/// The file's own address of a symbol, unless the file is stripped.
pub fn address(path: &Path, name: &str) -> Option<u64> {
    let bytes = crate::map(path)?;
    let file: ElfFile64 = ElfFile64::parse(&*bytes).ok()?;
    file.symbol_by_name(name).filter(ObjectSymbol::is_definition).map(|symbol| symbol.address())
}
