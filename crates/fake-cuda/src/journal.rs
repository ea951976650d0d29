//! What tests can learn and influence: call counts, the log, injected failures and messages.

use std::collections::BTreeMap;
use std::fmt::Arguments;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::{LazyLock, Mutex};

use crate::settings::SETTINGS;

struct Counts {
    total: u64,
    by_function: BTreeMap<&'static str, u64>,
}

static COUNTS: Mutex<Counts> = Mutex::new(Counts { total: 0, by_function: BTreeMap::new() });
static LOG: LazyLock<Option<File>> = LazyLock::new(|| SETTINGS.log.as_deref().and_then(open_to_append));

pub fn open_to_append(path: &Path) -> Option<File> {
    let opened = File::options().create(true).append(true).open(path);
    opened.inspect_err(|error| eprintln!("fake-cuda: cannot write to {}: {error}", path.display())).ok()
}

/// The kernel's number for the calling thread. Unlike `std`'s, it works while the process exits.
pub fn thread_id() -> i32 {
    // SAFETY: it takes nothing and cannot fail.
    unsafe { libc::gettid() }
}

pub fn log(entry: Arguments) {
    if let Some(mut file) = LOG.as_ref() {
        // One write for the whole line keeps the lines of several threads apart.
        let _ = file.write_all(format!("{} {entry}\n", thread_id()).as_bytes());
    }
}

/// Tells the person running the test what a bare error code cannot.
pub fn complain(message: Arguments) {
    if !SETTINGS.quiet {
        let _ = std::io::stderr().write_all(format!("fake-cuda: {message}\n").as_bytes());
    }
}

/// Counts a call, and gives the code with which it is due to fail, if any.
pub fn count_call(function: &'static str) -> Option<u32> {
    let counts = &mut *COUNTS.lock().unwrap();
    let own = counts.by_function.entry(function).or_default();
    *own += 1;
    counts.total += 1;
    let due = SETTINGS.failures.iter().find(|failure| match &failure.function {
        Some(name) => name == function && failure.calls.contains(own),
        None => failure.calls.contains(&counts.total),
    });
    due.map(|failure| failure.code)
}

/// Calls of one function, or of all.
pub fn calls(function: Option<&str>) -> u64 {
    let counts = COUNTS.lock().unwrap();
    function.map_or(counts.total, |function| counts.by_function.get(function).copied().unwrap_or(0))
}
