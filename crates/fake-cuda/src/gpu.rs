//! The simulated GPUs' properties, and which of them a program sees.

use std::sync::Arc;

use outboard_gpusim::memory::Budget;

use crate::settings::{HARNESS, SETTINGS};

pub const MAX_THREADS_PER_BLOCK: u32 = 1024;
pub const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
pub const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];
pub const MAX_PITCH: u32 = i32::MAX as u32;
pub const MULTIPROCESSORS: u32 = 132;
pub const REGISTERS_PER_MULTIPROCESSOR: u32 = 65536;
/// What a block may use without opting in to more.
pub const DEFAULT_SHARED_PER_BLOCK: u32 = 48 << 10;
pub const WARP_SIZE: u32 = 32;
const ATTRIBUTE_COUNT: u32 = 148;

pub struct Gpu {
    /// Its place among all GPUs, visible or not.
    number: usize,
    /// The compute capability, as in `sm_90`.
    pub sm: u32,
    pub memory: Arc<Budget>,
}

/// What one multiprocessor can hold.
pub struct Capacity {
    pub threads: u32,
    pub blocks: u32,
    pub shared: u32,
    /// Shared memory that the system takes from each block.
    pub reserved_shared: u32,
}

impl Gpu {
    /// The GPUs that `CUDA_VISIBLE_DEVICES` selects, or `None` if it names one twice.
    pub fn visible() -> Option<Vec<Self>> {
        let new = |(number, &sm)| Self { number, sm, memory: Budget::new(HARNESS.memory) };
        let mut all: Vec<Option<Self>> = SETTINGS.gpus.iter().enumerate().map(new).map(Some).collect();
        let Some(list) = &SETTINGS.visible_devices else { return all.into_iter().collect() };
        let names: Vec<String> = all.iter().flatten().map(Self::uuid_text).collect();
        let find = |entry: &str| {
            let matching = names.iter().enumerate().filter(|(number, name)| {
                entry.parse() == Ok(*number) || (entry.starts_with("GPU-") && name.starts_with(entry))
            });
            if let [(number, _)] = matching.collect::<Vec<_>>()[..] { Some(number) } else { None }
        };
        // An entry that names no GPU ends the list.
        list.split(',').map(str::trim).map_while(find).map(|number| all[number].take()).collect()
    }

    pub fn name(&self) -> String {
        format!("Simulated GPU sm_{}", self.sm)
    }

    pub fn uuid(&self) -> [u8; 16] {
        std::array::from_fn(|index| if index == 0 { self.number as u8 } else { 0xF0 | index as u8 })
    }

    fn uuid_text(&self) -> String {
        let hex = format!("{:032x}", u128::from_be_bytes(self.uuid()));
        format!("GPU-{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
    }

    pub fn can_access(&self, peer: &Self) -> bool {
        HARNESS.peer_access && self.number != peer.number && self.sm / 10 == peer.sm / 10
    }

    pub fn capacity(&self) -> Capacity {
        let (threads, blocks, shared_kib) = match self.sm {
            ..70 => (2048, 32, 48),
            70..75 => (2048, 32, 96),
            75..80 => (1024, 16, 64),
            80 => (2048, 32, 164),
            81..89 => (1536, 16, 100),
            89 | 120.. => (1536, 24, 100),
            90..120 => (2048, 32, 228),
        };
        Capacity {
            threads,
            blocks,
            shared: shared_kib << 10,
            reserved_shared: if self.sm >= 80 { 1024 } else { 0 },
        }
    }

    pub fn most_shared_per_block(&self) -> u32 {
        let capacity = self.capacity();
        capacity.shared - capacity.reserved_shared
    }

    /// By the numbers of `CUdevice_attribute`. Features that are not simulated read as 0.
    pub fn attribute(&self, attribute: u32) -> Option<u32> {
        Some(match attribute {
            1 => MAX_THREADS_PER_BLOCK,
            2..=4 => MAX_BLOCK[attribute as usize - 2],
            5..=7 => MAX_GRID[attribute as usize - 5],
            8 => DEFAULT_SHARED_PER_BLOCK,
            9 => 64 << 10, // constant memory
            10 => WARP_SIZE,
            11 => MAX_PITCH,
            12 | 82 => REGISTERS_PER_MULTIPROCESSOR,
            13 | 36 => 1_000_000, // clock rates in kHz
            16 => MULTIPROCESSORS,
            33 => self.number as u32 + 1, // PCI bus
            39 => self.capacity().threads,
            40 => 2, // copy engines
            75 => self.sm / 10,
            76 => self.sm % 10,
            81 => self.capacity().shared,
            88 => SETTINGS.pageable_access.into(),
            97 => self.most_shared_per_block(),
            106 => self.capacity().blocks,
            111 => self.capacity().reserved_shared,
            // Copies beside kernels, mapped host memory, concurrent kernels, unified addresses.
            15 | 19 | 31 | 41 => 1,
            // Managed memory, also concurrently; registered memory, at its host address, also read-only.
            83 | 89 | 99 | 91 | 113 => 1,
            95 => 1, // cooperative launches
            0 | ATTRIBUTE_COUNT.. => return None,
            _ => 0,
        })
    }
}
