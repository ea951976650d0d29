//! The worker protocol between the ranks of an MPI job.
//!
//! The MPI library is opened at run time. Only one thread calls it at a time, and never to wait: MPI's own
//! waits keep a core busy, and would hold up the other threads. Its errors end the job, as is its default.

mod abi;
mod backend;
mod exchange;
mod job;
mod link;
mod modules;
pub mod roster;
mod ticket;

pub use abi::Abi;
pub use backend::RemoteBackend;
pub use job::{Job, USAGE, libraries};
pub use modules::{Module, modules};
pub use outboard_worker::Crew;
pub use roster::{Member, Role};
pub use ticket::Ticket;
