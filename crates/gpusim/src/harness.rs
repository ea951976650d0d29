//! What tests can learn of a test driver and do to it: settings, call counts, the log, injected
//! failures and messages.

use std::collections::BTreeMap;
use std::fmt::Arguments;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Mutex;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// `NAME:N:CODE`, where the name may be `*`, and `N+` includes all later calls.
#[derive(Debug, PartialEq)]
struct Failure {
    /// `None` for calls of any function.
    function: Option<String>,
    calls: std::ops::RangeInclusive<u64>,
    code: u32,
}

/// The name under which a function's calls are counted.
fn unversioned(function: &str) -> &str {
    function.strip_suffix("_v2").unwrap_or(function)
}

pub fn plain<T: FromStr>(text: &str) -> Option<T> {
    text.parse().ok()
}

fn failure(text: &str) -> Option<Failure> {
    let [function, nth, code] = text.split(':').collect::<Vec<_>>()[..] else { return None };
    let calls = match nth.strip_suffix('+') {
        Some(first) => plain(first)?..=u64::MAX,
        None => plain(nth)?..=plain(nth)?,
    };
    Some(Failure {
        function: (function != "*").then(|| unversioned(function).into()),
        calls,
        code: plain(code)?,
    })
}

fn bytes(text: &str) -> Option<u64> {
    let units = [("K", 10), ("M", 20), ("G", 30), ("", 0)];
    units
        .into_iter()
        .find_map(|(unit, shift)| plain::<u64>(text.strip_suffix(unit)?)?.checked_mul(1 << shift))
}

pub fn switch(text: &str) -> Option<bool> {
    ["0", "1"].contains(&text).then_some(text == "1")
}

pub fn list<T>(item: fn(&str) -> Option<T>) -> impl Fn(&str) -> Option<Vec<T>> {
    move |text| text.split(',').map(item).collect()
}

/// The kernel's number for the calling thread. Unlike `std`'s, it works while the process exits.
pub fn thread_id() -> i32 {
    // SAFETY: it takes nothing and cannot fail.
    unsafe { libc::gettid() }
}

/// The thread that has run the driver's exit handler, or 0.
static EXITED_ON: AtomicI32 = AtomicI32::new(0);

/// Real drivers tear themselves down in an exit handler that they register as they start.
pub fn end_at_exit() {
    extern "C" fn end() {
        EXITED_ON.store(thread_id(), SeqCst);
    }
    // SAFETY: a driver is never unloaded.
    unsafe { libc::atexit(end) };
}

pub fn exited_on() -> Option<i32> {
    Some(EXITED_ON.load(SeqCst)).filter(|&thread| thread != 0)
}

#[derive(Default)]
struct Counts {
    total: u64,
    by_function: BTreeMap<&'static str, u64>,
}

#[derive(Default)]
pub struct Harness {
    /// Such as `fake-cuda`, whose settings start with `FAKE_CUDA_`.
    name: &'static str,
    pub seed: u64,
    pub patience: Duration,
    /// Bytes on each GPU.
    pub memory: u64,
    pub peer_access: bool,
    failures: Vec<Failure>,
    log: Option<File>,
    quiet: bool,
    counts: Mutex<Counts>,
}

impl Harness {
    pub fn from_environment(name: &'static str) -> Self {
        let blank = Self { name, ..Self::default() };
        Self {
            seed: blank.setting("SEED", plain).unwrap_or(0),
            patience: Duration::from_millis(blank.setting("PATIENCE_MS", plain).unwrap_or(100)),
            memory: blank.setting("MEMORY", bytes).unwrap_or(16 << 30),
            peer_access: blank.setting("PEER_ACCESS", switch).unwrap_or(true),
            failures: blank.setting("FAIL", list(failure)).unwrap_or_default(),
            log: blank.open_to_append("LOG"),
            quiet: blank.setting("QUIET", switch).unwrap_or(false),
            ..blank
        }
    }

    /// A bad value ends the process, since a test that ran without its setting would prove nothing.
    pub fn setting<T>(&self, name: &str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
        let variable = format!("{}_{name}", self.name.to_uppercase().replace('-', "_"));
        let text = std::env::var(&variable).ok().filter(|text| !text.is_empty())?;
        parse(&text).or_else(|| self.abort(format_args!("{variable} cannot be {text:?}")))
    }

    /// One model for each GPU: those that a setting lists, in turn, as many times as `GPUS` asks for.
    pub fn gpus<T: FromStr + Clone>(&self, name: &str, usual: T) -> Vec<T> {
        let models = self.setting(name, list(plain)).unwrap_or(vec![usual]);
        let count = self.setting("GPUS", plain).unwrap_or(models.len());
        models.into_iter().cycle().take(count).collect()
    }

    fn open_to_append(&self, setting: &str) -> Option<File> {
        let path: PathBuf = self.setting(setting, plain)?;
        let opened = File::options().create(true).append(true).open(&path);
        opened
            .inspect_err(|error| eprintln!("{}: cannot write to {}: {error}", self.name, path.display()))
            .ok()
    }

    pub fn log(&self, entry: Arguments) {
        if let Some(mut file) = self.log.as_ref() {
            // One write for the whole line keeps the lines of several threads apart.
            let _ = file.write_all(format!("{} {entry}\n", thread_id()).as_bytes());
        }
    }

    /// Tells the person running the test what a bare error code cannot.
    pub fn complain(&self, message: Arguments) {
        if !self.quiet {
            let _ = std::io::stderr().write_all(format!("{}: {message}\n", self.name).as_bytes());
        }
    }

    /// For a mistake that no status can report.
    pub fn abort(&self, message: Arguments) -> ! {
        eprintln!("{}: {message}", self.name);
        std::process::abort()
    }

    /// Logs and counts a call, and gives the code with which it is due to fail, if any.
    pub fn note_call(&self, function: &'static str, details: Arguments) -> Option<u32> {
        self.log(format_args!("{function}{details}"));
        let counts = &mut *self.counts.lock().unwrap();
        let own = counts.by_function.entry(function).or_default();
        *own += 1;
        counts.total += 1;
        let due = self.failures.iter().find(|failure| match &failure.function {
            Some(name) => name == function && failure.calls.contains(own),
            None => failure.calls.contains(&counts.total),
        });
        due.map(|failure| failure.code).inspect(|code| self.log(format_args!("# injected {code}")))
    }

    /// Calls of one function, or of all.
    pub fn calls(&self, function: Option<&str>) -> u64 {
        let counts = self.counts.lock().unwrap();
        function.map_or(counts.total, |function| {
            counts.by_function.get(unversioned(function)).copied().unwrap_or(0)
        })
    }

    pub fn write_report(&self, counters: &[(&str, u64)]) {
        if let Some(mut file) = self.open_to_append("REPORT") {
            let lines: String = counters.iter().map(|(name, value)| format!("{name} {value}\n")).collect();
            let _ = file.write_all(lines.as_bytes());
        }
    }
}

/// Exports what a test driver adds to its API, and writes the report at exit. `$counters` gives every
/// figure by name, or `None` before the driver has started.
#[macro_export]
macro_rules! export_inspection {
    ($call_count:ident, $counter:ident, $harness:expr, $counters:expr) => {
        /// Calls so far of the named function, or of all if `name` is null.
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $call_count(name: *const std::ffi::c_char) -> u64 {
            // SAFETY: the caller provides a C string or null.
            let name = (!name.is_null()).then(|| unsafe { std::ffi::CStr::from_ptr(name) }.to_string_lossy());
            $harness.calls(name.as_deref())
        }

        /// One figure of the report as it stands now; -1 for an unknown name, or before the start.
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $counter(name: *const std::ffi::c_char) -> i64 {
            // SAFETY: the caller provides a C string.
            let name = unsafe { std::ffi::CStr::from_ptr(name) }.to_string_lossy();
            $counters
                .into_iter()
                .flatten()
                .find(|&(known, _)| known == name)
                .map_or(-1, |(_, value)| value as i64)
        }

        // The loader runs this after the exit handlers in which runtimes clean up.
        #[used]
        #[unsafe(link_section = ".fini_array")]
        static REPORT_AT_EXIT: extern "C" fn() = {
            extern "C" fn write_report() {
                $counters.into_iter().for_each(|counters| $harness.write_report(&counters));
            }
            write_report
        };
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failures_name_a_function_or_any() {
        let named = Failure { function: Some("cuMemAlloc".into()), calls: 3..=3, code: 2 };
        let any = Failure { function: None, calls: 7..=u64::MAX, code: 999 };
        assert_eq!(list(failure)("cuMemAlloc_v2:3:2,*:7+:999"), Some(vec![named, any]));
        assert_eq!(failure("cuInit:1"), None);
    }

    #[test]
    fn sizes_take_binary_units() {
        assert_eq!(["512", "2K", "3G", "3T"].map(bytes), [Some(512), Some(2048), Some(3 << 30), None]);
    }
}
