//! The environment variables, read once.

use std::sync::LazyLock;

use outboard_gpusim::harness::{Harness, plain, switch};

pub static HARNESS: LazyLock<Harness> = LazyLock::new(|| Harness::from_environment("fake-cuda"));

pub static SETTINGS: LazyLock<Settings> = LazyLock::new(|| Settings {
    gpus: HARNESS.gpus("SM", 90),
    visible_devices: std::env::var("CUDA_VISIBLE_DEVICES").ok(),
    driver_version: HARNESS.setting("DRIVER_VERSION", plain).unwrap_or(13000),
    pageable_access: HARNESS.setting("PAGEABLE_ACCESS", switch).unwrap_or(false),
    strict_context: HARNESS.setting("STRICT_CONTEXT", switch).unwrap_or(false),
    free_waits: HARNESS.setting("FREE_WAITS", switch).unwrap_or(false),
});

pub struct Settings {
    /// The compute capability of each GPU, as in `sm_90`.
    pub gpus: Vec<u32>,
    pub visible_devices: Option<String>,
    pub driver_version: u32,
    pub pageable_access: bool,
    pub strict_context: bool,
    pub free_waits: bool,
}
