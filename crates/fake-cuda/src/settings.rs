//! The environment variables, read once.

use std::path::PathBuf;
use std::str::FromStr;
use std::sync::LazyLock;
use std::time::Duration;

pub static SETTINGS: LazyLock<Settings> = LazyLock::new(Settings::from_environment);

pub struct Settings {
    pub seed: u64,
    /// The compute capability of each GPU, as in `sm_90`.
    pub gpus: Vec<u32>,
    pub visible_devices: Option<String>,
    pub driver_version: u32,
    pub memory: u64,
    pub peer_access: bool,
    pub pageable_access: bool,
    pub strict_context: bool,
    pub free_waits: bool,
    pub patience: Duration,
    pub failures: Vec<Failure>,
    pub log: Option<PathBuf>,
    pub report: Option<PathBuf>,
    pub quiet: bool,
}

/// `NAME:N:CODE`, where the name may be `*`, and `N+` includes all later calls.
#[derive(Debug, PartialEq)]
pub struct Failure {
    /// `None` for calls of any function.
    pub function: Option<String>,
    pub calls: std::ops::RangeInclusive<u64>,
    pub code: u32,
}

/// The name under which a function's calls are counted.
pub fn unversioned(function: &str) -> &str {
    function.strip_suffix("_v2").unwrap_or(function)
}

fn plain<T: FromStr>(text: &str) -> Option<T> {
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

fn switch(text: &str) -> Option<bool> {
    ["0", "1"].contains(&text).then_some(text == "1")
}

fn list<T>(item: fn(&str) -> Option<T>) -> impl Fn(&str) -> Option<Vec<T>> {
    move |text| text.split(',').map(item).collect()
}

/// A bad value ends the process, since a test that ran without its setting would prove nothing.
fn read<T>(name: &str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
    let text = std::env::var(format!("FAKE_CUDA_{name}")).ok().filter(|text| !text.is_empty())?;
    parse(&text).or_else(|| {
        eprintln!("fake-cuda: FAKE_CUDA_{name} cannot be {text:?}");
        std::process::abort()
    })
}

impl Settings {
    fn from_environment() -> Self {
        let capabilities = read("SM", list(plain)).unwrap_or(vec![90]);
        let count = read("GPUS", plain).unwrap_or(capabilities.len());
        Self {
            seed: read("SEED", plain).unwrap_or(0),
            gpus: capabilities.into_iter().cycle().take(count).collect(),
            visible_devices: std::env::var("CUDA_VISIBLE_DEVICES").ok(),
            driver_version: read("DRIVER_VERSION", plain).unwrap_or(13000),
            memory: read("MEMORY", bytes).unwrap_or(16 << 30),
            peer_access: read("PEER_ACCESS", switch).unwrap_or(true),
            pageable_access: read("PAGEABLE_ACCESS", switch).unwrap_or(false),
            strict_context: read("STRICT_CONTEXT", switch).unwrap_or(false),
            free_waits: read("FREE_WAITS", switch).unwrap_or(false),
            patience: Duration::from_millis(read("PATIENCE_MS", plain).unwrap_or(100)),
            failures: read("FAIL", list(failure)).unwrap_or_default(),
            log: read("LOG", plain),
            report: read("REPORT", plain),
            quiet: read("QUIET", switch).unwrap_or(false),
        }
    }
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
