//! The CUDA driver API on a simulated GPU, for tests. `docs/test-driver.md` is the manual.
//!
//! Where NVIDIA's documentation leaves room, it takes the course that exposes a caller's mistake.
//! [`api`] holds the exported functions, and the other modules the state behind them.

mod api;
mod context;
mod driver;
mod error;
mod gpu;
mod image;
mod program;
mod settings;
mod stream;

outboard_gpusim::export_inspection!(
    fake_cuda_call_count,
    fake_cuda_counter,
    settings::HARNESS,
    driver::Driver::get().map(driver::Driver::counters)
);
