//! Where a kernel's code comes from, and where its output goes.

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection};

/// The PTX that `ptxas` keeps in a cubin when it is asked for line information.
pub fn ptx_in(cubin: &ElfFile64<LittleEndian>) -> object::Result<Vec<String>> {
    let sections = cubin
        .sections()
        .filter(|section| section.name().is_ok_and(|name| name.starts_with(".nv_debug_ptx_txt")));
    sections.map(|section| Ok(String::from_utf8_lossy(section.data()?).replace('\0', "\n"))).collect()
}

/// Goes through C's buffer, to stay in order with the program's own output.
pub fn print(text: &[u8]) {
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
    }
    if !text.is_empty() {
        // SAFETY: the bytes are valid, and the C library locks its own stream.
        unsafe {
            libc::fwrite(text.as_ptr().cast(), 1, text.len(), stdout);
            libc::fflush(stdout);
        }
    }
}
