//! Tells this library from LLVM's.

use std::ffi::c_char;

#[unsafe(no_mangle)]
pub extern "C" fn outboard_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
