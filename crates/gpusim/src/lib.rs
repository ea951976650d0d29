//! A simulated GPU, with nothing in it that belongs to one vendor's driver API.
//!
//! - [`memory`]: one address space in which every device access is checked.
//! - [`scheduler`]: queues whose work is put off until someone waits, then run in a seeded order.
//! - [`harness`]: the settings, log and counters that every test driver has.
//! - [`ptx`], [`Module`] and [`Execution`]: parse PTX, link and decode it, and run it in slices.
//!
//! It checks logic. It says nothing about speed or weak memory ordering.

mod code;
mod decode;
mod exec;
mod fault;
mod float;
pub mod harness;
pub mod host;
pub mod memory;
mod module;
pub mod ptx;
pub mod scheduler;

pub use exec::{Execution, Launch};
pub use fault::{Fault, FaultKind};
pub use module::{Kernel, LinkError, Module, Slot};
