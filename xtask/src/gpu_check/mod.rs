//! Checks and times the CUDA back end on a machine that has a GPU and its driver, and nothing else.
//!
//! The bundle holds these folders: `lib` (the C library, libomp and the rest), `outboard` and `llvm`
//! (the two runtimes), `sources` (the cases), and for each CUDA release the built programs.

pub mod pack;
pub mod run;

use outboard_testkit::cuda::Release;

/// Newest first. An older driver cannot load the newer release's cubins.
const RELEASES: [(Release, &str); 2] = [(Release::Cuda13, "cuda13"), (Release::Cuda12, "cuda12")];
const LOADER: &str = "lib/ld-linux-x86-64.so.2";
