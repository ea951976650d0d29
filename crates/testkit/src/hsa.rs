//! Running programs for AMD GPUs on the HSA test driver.

use std::path::PathBuf;

use anyhow::Result;

/// Builds the test driver, and gives a folder for `LD_LIBRARY_PATH` with `libhsa-runtime64.so` and its `.1`.
pub fn test_driver() -> Result<PathBuf> {
    crate::cuda::build_driver("hsa", "libhsa-runtime64.so")
}
