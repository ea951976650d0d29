//! Checks and times a GPU back end on a machine that has a GPU and its driver, and nothing else.
//!
//! The bundle holds these folders: `system` (the C and C++ libraries), `lib` (libomp and the rest),
//! `outboard` and `llvm` (the two runtimes), `sources` (the cases), and one for each way of building programs.

pub mod pack;
pub mod run;

use outboard_testkit::cuda::Release;

/// By clang 19 with LLVM's device library, newest first. An older driver cannot load the newer release's cubins.
const RELEASES: [(Release, &str); 2] = [(Release::Cuda13, "cuda13"), (Release::Cuda12, "cuda12")];
/// By clang 22 with Outboard's device library.
const NVIDIA_WITH_DEVLIB: &str = "cuda13-devlib";
const AMD_WITH_DEVLIB: &str = "amd-devlib";
/// The benchmark that compares the two device libraries. For AMD, LLVM 19's cannot link it.
const KERNELS: &str = "kernels";
const LOADER: &str = "system/ld-linux-x86-64.so.2";
