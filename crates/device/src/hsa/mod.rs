//! AMD GPUs, through ROCm's HSA runtime, which is opened at run time.
//!
//! HSA has no streams. A lane's commands go to copy engines and to queues that lanes share, and a
//! [`chain`] of signals keeps them in order.

mod agent;
pub mod api;
mod chain;
mod device;
mod executable;
mod fault;
mod foreign;
mod gpu;
pub mod kernel;
mod locks;
pub mod metadata;
mod queue;
mod session;
mod signal;
mod stream;
pub mod target;
mod transfer;

use session::Session;

use crate::image::Target;
use crate::{Backend, Device, Unavailable};

const KIND: &str = "hsa";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HsaBackend {
    /// For each thread of a kernel whose stack the compiler could not bound.
    pub stack_bytes: usize,
    /// For `malloc`, in each image with LLVM 19's device library, which never reuses what is freed.
    pub heap_bytes: usize,
    /// The most hardware queues that lanes share, and the packets in each.
    pub queues: u32,
    pub queue_packets: u32,
    /// The default number of teams, for each compute unit.
    pub teams_per_unit: u32,
}

impl Default for HsaBackend {
    fn default() -> Self {
        Self {
            stack_bytes: 16 << 10,
            heap_bytes: 512 << 20,
            queues: 4,
            queue_packets: 512,
            teams_per_unit: 4,
        }
    }
}

impl Backend for HsaBackend {
    fn serves(&self, target: &Target) -> bool {
        matches!(target, Target::Amd(_))
    }

    fn start(&self) -> Vec<Result<Box<dyn Device>, Unavailable>> {
        let unavailable = |reason| Err(Unavailable { kind: KIND, reason });
        match Session::start(*self) {
            Ok(session) => (session.gpus.iter().map(|gpu| Ok(Box::new(device::HsaDevice(gpu)) as _)))
                .chain(session.unusable.iter().cloned().map(unavailable))
                .collect(),
            Err(error) => vec![unavailable(error.to_string())],
        }
    }
}
