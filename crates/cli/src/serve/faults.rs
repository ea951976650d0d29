//! A worker's last words. A kernel on a CPU runs in the worker's process, and takes it along if it fails.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_int, c_void};
use std::io::Write;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

static PLACE: OnceLock<String> = OnceLock::new();
static LAST_KERNEL: AtomicPtr<String> = AtomicPtr::new(null_mut());
static IS_ENDING: AtomicBool = AtomicBool::new(false);

pub fn report_as(place: String) {
    PLACE.get_or_init(|| place);
    // SAFETY: the handlers neither lock nor allocate.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = on_signal as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESETHAND;
        for signal in [libc::SIGABRT, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGSEGV, libc::SIGTRAP]
        {
            libc::sigaction(signal, &action, null_mut());
        }
        libc::atexit(on_exit);
    }
}

pub fn expect_exit() {
    IS_ENDING.store(true, Relaxed);
}

/// A kernel's name as users know it.
#[derive(Clone, Copy)]
pub struct Title(&'static String);

impl Title {
    pub fn of(kernel: &CStr) -> Self {
        // A library may be loaded again and again.
        static KNOWN: Mutex<BTreeMap<CString, Title>> = Mutex::new(BTreeMap::new());
        let new = || Self(Box::leak(Box::new(outboard_symbols::kernel_title(&kernel.to_string_lossy()))));
        *KNOWN.lock().unwrap().entry(kernel.into()).or_insert_with(new)
    }

    pub fn note_launch(self) {
        LAST_KERNEL.store(std::ptr::from_ref(self.0).cast_mut(), Relaxed);
    }
}

fn say(cause: std::fmt::Arguments, advice: &str) {
    if IS_ENDING.swap(true, Relaxed) {
        return;
    }
    let mut line = std::io::Cursor::new([0; 1024]);
    let _ = write!(line, "outboard: error: the worker at {} {cause}", PLACE.get().map_or("", String::as_str));
    // SAFETY: titles are never freed.
    let _ = match unsafe { LAST_KERNEL.load(Relaxed).as_ref() } {
        Some(kernel) => writeln!(line, "; its last kernel was {kernel}{advice}"),
        None => writeln!(line),
    };
    // SAFETY: that much has been written.
    unsafe { libc::write(libc::STDERR_FILENO, line.get_ref().as_ptr().cast(), line.position() as usize) };
}

extern "C" fn on_signal(signal: c_int, details: &libc::siginfo_t, _: *mut c_void) {
    let name = signal_hook::low_level::signal_name(signal).unwrap_or("a signal");
    if matches!(signal, libc::SIGSEGV | libc::SIGBUS) && details.si_code > 0 {
        // SAFETY: a fault has an address.
        let address = unsafe { details.si_addr() };
        say(
            format_args!("was ended by {name} at {address:p}"),
            "\n  Check that every pointer it follows is mapped, and far enough: a worker shares no memory with the program.",
        );
    } else {
        say(format_args!("was ended by {name}"), "");
    }
    // SAFETY: the handler has been reset, so this ends the process.
    unsafe { libc::raise(signal) };
}

extern "C" fn on_exit() {
    if !IS_ENDING.load(Relaxed) {
        say(format_args!("was ended by a call of exit"), "");
        // SAFETY: a null stream means all of them. A launcher might take a status of 0 for success.
        unsafe {
            libc::fflush(null_mut());
            libc::_exit(libc::EXIT_FAILURE);
        }
    }
}
