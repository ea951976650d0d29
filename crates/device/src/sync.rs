//! The atomics of the lock-free paths, which the `loom` feature hands to that model checker.

#[cfg(feature = "loom")]
pub use loom::{hint::spin_loop, sync::atomic};
#[cfg(not(feature = "loom"))]
pub use std::{hint::spin_loop, sync::atomic};
