//! OpenMP's offload rules, on top of any [`outboard_device::Device`].
//!
//! Locks are taken in this order, and none is held while the dynamic loader runs, because a library's
//! constructor or destructor may call in while it holds the loader's:
//!
//! 1. a device's modules, 2. the registry, or a device's memory.

mod allocation;
mod construct;
mod context;
pub mod describe;
mod devices;
mod early;
pub mod entries;
mod error;
pub mod event;
mod geometry;
mod heap;
mod info;
pub mod inspect;
pub mod interop;
mod item;
mod launch;
mod library;
#[cfg_attr(feature = "loom", path = "lock/loom.rs")]
mod lock;
mod mail;
mod mapping;
mod modules;
mod observe;
mod pool;
mod private;
mod rank;
pub mod report;
mod routines;
mod runtime;
mod settings;
mod source;
mod stash;
pub mod strided;
mod workspace;

pub use construct::Construct;
pub use context::Context;
pub use devices::{Place, backends};
pub use error::{Data, Error, Result};
pub use geometry::{Mode, Request};
pub use heap::HeapView;
pub use item::{Clauses, Item, MapFlags, Section};
pub use launch::{Environment, Fallback, Region};
pub use library::{Entry, EntryKind, HostModule, Library, Requires};
pub use mail::Mail;
pub use observe::{IS_OBSERVED, caller, is_observed, now, set_caller};
pub use rank::{path_for_rank, with_mark};
pub use routines::Pause;
pub use runtime::{Policy, Runtime};
pub use settings::{Launcher, Settings, launched, switch};
pub use source::{Location, SourceText, Variable};
pub use workspace::Workspace;

#[cfg(test)]
fn seeded() -> proptest::prelude::ProptestConfig {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::prelude::ProptestConfig { rng_seed, failure_persistence: None, ..Default::default() }
}
