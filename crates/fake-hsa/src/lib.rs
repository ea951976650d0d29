//! ROCm's HSA runtime on a simulated GPU, for tests. `docs/test-driver.md` is the manual.
//!
//! It loads real code objects and holds each packet against them, but executes the PTX of the same
//! kernels. [`api`] holds the exported functions, and the other modules the state behind them.

mod api;
mod code;
mod dispatch;
mod driver;
mod error;
mod flow;
mod queue;
mod settings;
mod topology;
mod twin;

outboard_gpusim::export_inspection!(
    fake_hsa_call_count,
    fake_hsa_counter,
    settings::HARNESS,
    driver::Driver::get().map(driver::Driver::counters)
);
