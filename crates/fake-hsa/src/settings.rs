//! The environment variables, read once.

use std::path::PathBuf;
use std::sync::LazyLock;

use outboard_gpusim::harness::{Harness, plain, switch};

pub static HARNESS: LazyLock<Harness> = LazyLock::new(|| Harness::from_environment("fake-hsa"));

pub static SETTINGS: LazyLock<Settings> = LazyLock::new(|| Settings {
    processors: HARNESS.gpus("PROCESSOR", "gfx90a".into()),
    visible_devices: std::env::var("ROCR_VISIBLE_DEVICES").ok(),
    xnack: std::env::var("HSA_XNACK").is_ok_and(|value| value == "1"),
    has_copy_engines: !std::env::var("HSA_ENABLE_SDMA").is_ok_and(|value| value == "0"),
    ordered_copies: HARNESS.setting("ORDERED_COPIES", switch).unwrap_or(false),
    early_wakes: HARNESS.setting("EARLY_WAKES", switch).unwrap_or(false),
    bad_copy: HARNESS.setting("BAD_COPY", plain),
    twin: HARNESS.setting("TWIN", plain),
});

pub struct Settings {
    pub processors: Vec<String>,
    pub visible_devices: Option<String>,
    pub xnack: bool,
    pub has_copy_engines: bool,
    pub ordered_copies: bool,
    pub early_wakes: bool,
    pub bad_copy: Option<u64>,
    pub twin: Option<PathBuf>,
}

/// Ends the process for a mistake that no status reports, and whose effect on hardware is undefined.
macro_rules! abort_if {
    ($condition:expr, $($message:tt)*) => {
        if $condition {
            $crate::settings::HARNESS.abort(format_args!($($message)*))
        }
    };
}
pub(crate) use abort_if;
