//! Finds mapping bugs in a running program.
//!
//! Each device is a [`worker`] process. The program and its workers all run under the watch library, so
//! each load and store consults the shadow bits. A write of an armed byte is logged. When one side could
//! next see it, the other side's copy is flagged, and a read of a flagged byte whose copies differ is a bug.

mod copies;
mod finding;
pub mod folder;
mod journal;
mod process;
mod program;
#[cfg(feature = "command")]
pub mod report;
mod stack;
mod talk;
mod team;
#[cfg(feature = "command")]
pub mod worker;

pub use program::{Checker, Surroundings};
pub use talk::{Greeting, WorkerFile};
