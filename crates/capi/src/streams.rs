//! Writes out what a program that is about to abort has buffered outside C's streams.

use crate::host_module;

/// The exit handler of flang's runtime, which is linked into the executable and exports nothing.
const CLOSE_FORTRAN_UNITS: &str = "_ZN7Fortran7runtime2ioL21CloseAllExternalUnitsEv";

pub fn flush() {
    flush_cout();
    close_fortran_units();
}

/// It has a buffer of its own after `sync_with_stdio(false)`.
fn flush_cout() -> Option<()> {
    // SAFETY: the names are those of `std::cout` and `std::ostream::flush`.
    unsafe {
        let [cout, flush] =
            [c"_ZSt4cout", c"_ZNSo5flushEv"].map(|name| libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()));
        // Until a C++ module has constructed it, its pointer to its virtual table is null.
        let cout = cout.cast::<usize>().as_ref().filter(|&&table| table != 0)?;
        std::mem::transmute::<*mut libc::c_void, Option<extern "C" fn(&usize)>>(flush)?(cout);
    }
    Some(())
}

fn close_fortran_units() -> Option<()> {
    // SAFETY: it has no preconditions.
    let entry = unsafe { libc::getauxval(libc::AT_ENTRY) };
    let (executable, own_entry) = host_module::find_file(entry as usize)?;
    let close = outboard_symbols::address(&executable, CLOSE_FORTRAN_UNITS)? + (entry - own_entry);
    // SAFETY: the handler takes nothing, and the program goes no further.
    unsafe { std::mem::transmute::<u64, extern "C" fn()>(close)() };
    Some(())
}
