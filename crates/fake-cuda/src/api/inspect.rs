//! What the test driver adds to the API, so that tests can see what a runtime did.

use std::ffi::c_char;
use std::io::Write;

use super::optional_text;
use crate::driver::Driver;
use crate::journal;
use crate::settings::{SETTINGS, unversioned};

/// Calls so far of the named function, or of all if `name` is null.
#[unsafe(no_mangle)]
unsafe extern "C" fn fake_cuda_call_count(name: *const c_char) -> u64 {
    // SAFETY: the caller provides a C string or null.
    journal::calls(unsafe { optional_text(name) }.map(unversioned))
}

/// One figure of the report as it stands now; -1 for an unknown name, or before `cuInit`.
#[unsafe(no_mangle)]
unsafe extern "C" fn fake_cuda_counter(name: *const c_char) -> i64 {
    // SAFETY: the caller provides a C string or null.
    let name = unsafe { optional_text(name) };
    let counter = Driver::get()
        .and_then(|driver| driver.counters().into_iter().find(|&(known, _)| name == Some(known)));
    counter.map_or(-1, |(_, value)| value as i64)
}

extern "C" fn write_report() {
    let Some(driver) = Driver::get() else { return };
    if let Some(mut file) = SETTINGS.report.as_deref().and_then(journal::open_to_append) {
        let lines = driver.counters().map(|(name, value)| format!("{name} {value}\n"));
        let _ = file.write_all(lines.concat().as_bytes());
    }
}

// The loader runs this after the exit handlers in which runtimes clean up.
#[used]
#[unsafe(link_section = ".fini_array")]
static REPORT_AT_EXIT: extern "C" fn() = write_report;
