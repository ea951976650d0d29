//! The agents, and their pools of memory.

use std::sync::Arc;

use outboard_device::hsa::api::Handle;
use outboard_gpusim::memory::{Budget, Owner, Rights};

use crate::settings::{HARNESS, SETTINGS};

pub const CPU: Handle = 0x1000;
pub const COMPUTE_UNITS: u32 = 104;
pub const MOST_THREADS: u32 = 1024;
pub const GROUP_BYTES: u32 = 64 << 10;
pub const QUEUE_SIZES: std::ops::RangeInclusive<u32> = 64..=1 << 17;
pub const MOST_QUEUES: u32 = 128;

pub struct Gpu {
    pub handle: Handle,
    /// Among all GPUs, visible or not.
    pub number: usize,
    pub processor: String,
    pub memory: Arc<Budget>,
    /// For `malloc` in PTX.
    pub heap: Arc<Budget>,
}

/// A pool's handle is its agent's plus one of these, and an instruction set's is its agent's plus its index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pool {
    Arguments = 0x10,
    Fine,
    Coarse,
    Group,
}

impl Pool {
    pub fn all_of(agent: Handle) -> &'static [Self] {
        if agent == CPU { &[Self::Fine, Self::Arguments, Self::Coarse] } else { &[Self::Coarse, Self::Group] }
    }
}

impl Gpu {
    /// The GPUs that `ROCR_VISIBLE_DEVICES` selects. An entry that names no new GPU ends the list.
    pub fn visible() -> Vec<Self> {
        let new = |(number, processor): (usize, &String)| Self {
            handle: CPU + 0x100 * (number as u64 + 1),
            number,
            processor: processor.clone(),
            memory: Budget::new(HARNESS.memory),
            heap: Budget::new(64 << 20),
        };
        let mut all: Vec<Self> = SETTINGS.processors.iter().enumerate().map(new).collect();
        let Some(list) = &SETTINGS.visible_devices else { return all };
        let take = |entry: &str| {
            let is_named =
                |gpu: &Self| entry.parse() == Ok(gpu.number) || entry.eq_ignore_ascii_case(&gpu.uuid());
            Some(all.remove(all.iter().position(is_named)?))
        };
        list.split(',').map(str::trim).map_while(take).collect()
    }

    pub fn uuid(&self) -> String {
        format!("GPU-{:016x}", 0xfa4e_0000_0000_0000_u64 + self.number as u64)
    }

    fn is_gfx9(&self) -> bool {
        self.processor.starts_with("gfx9")
    }

    pub fn wavefront(&self) -> u32 {
        if self.is_gfx9() { 64 } else { 32 }
    }

    pub fn reaches_host_memory(&self) -> bool {
        self.is_gfx9() && SETTINGS.xnack
    }

    /// Its own instruction set, and its family's if it has one.
    pub fn isas(&self) -> Vec<String> {
        let features = match (self.is_gfx9(), SETTINGS.xnack) {
            (true, true) => ":sramecc+:xnack+",
            (true, false) => ":sramecc+:xnack-",
            (false, _) => "",
        };
        let family = match &*self.processor {
            "gfx942" | "gfx950" => Some("gfx9-4-generic"),
            name if name.starts_with("gfx11") => Some("gfx11-generic"),
            _ => None,
        };
        [&*self.processor].into_iter().chain(family).map(|name| format!("{name}{features}")).collect()
    }

    pub fn rights(&self) -> Rights {
        let rights = Rights::new(Owner(self.handle), Vec::new());
        // SAFETY: `HSA_XNACK` asks for kernels to be trusted with the program's memory.
        if self.reaches_host_memory() { unsafe { rights.with_any_host_memory() } } else { rights }
    }
}
