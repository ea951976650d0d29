//! Turns a launch into a dispatch packet and a block of arguments.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::api::*;
use super::metadata::KernelMetadata;
use super::queue::header;
use crate::{DeviceError, DeviceInfo, Kernel, KernelInfo, Launch, Result};

/// The hidden arguments that are not 0, in the order in which [`Entry::write_arguments`] has their values.
const HIDDEN: [&str; 8] = [
    "hidden_block_count_x",
    "hidden_block_count_y",
    "hidden_block_count_z",
    "hidden_group_size_x",
    "hidden_group_size_y",
    "hidden_group_size_z",
    "hidden_grid_dims",
    "hidden_dynamic_lds_size",
];

pub struct Entry {
    pub metadata: KernelMetadata,
    /// Where its descriptor was loaded.
    pub object: AtomicU64,
    /// Its launches that are in flight.
    pub running: AtomicU32,
    explicit_bytes: usize,
    /// Where each of [`HIDDEN`] lies; empty if the kernel does not take it.
    hidden: [Range<usize>; HIDDEN.len()],
}

fn dimensions(launch: &Launch) -> u16 {
    (1..3).rfind(|&axis| launch.teams[axis] > 1 || launch.threads[axis] > 1).map_or(1, |axis| axis as u16 + 1)
}

impl Entry {
    pub fn new(metadata: KernelMetadata) -> Self {
        let explicit_bytes =
            metadata.explicit().map(|argument| argument.offset + argument.bytes).max().unwrap_or(0);
        let hidden = HIDDEN.map(|kind| {
            let found = metadata.arguments.iter().find(|argument| argument.kind == kind);
            found.map_or(0..0, |argument| {
                argument.offset..argument.offset + argument.bytes.min(size_of::<u32>())
            })
        });
        Self { metadata, object: AtomicU64::new(0), running: AtomicU32::new(0), explicit_bytes, hidden }
    }

    /// # Safety
    /// The handle is from [`Entry::info`], and its executable stays loaded while the result is used.
    pub unsafe fn of(kernel: Kernel) -> &'static Self {
        // SAFETY: passed on from the caller.
        unsafe { &*(kernel.0 as *const Self) }
    }

    pub fn info(&self, gpu: &DeviceInfo) -> KernelInfo {
        KernelInfo {
            handle: Kernel(std::ptr::from_ref(self) as u64),
            thread_limit: self.metadata.thread_limit.min(gpu.thread_limit),
            shared_limit: gpu.shared_bytes_per_team.saturating_sub(self.metadata.shared_bytes),
            warp: Some(self.metadata.wavefront),
        }
    }

    /// A lower bound, from what the smallest processors have: 256 registers and 4 waves for each SIMD.
    pub fn resident_teams(
        &self,
        gpu: &DeviceInfo,
        simds_per_unit: u32,
        threads: u32,
        shared_bytes: u32,
    ) -> u32 {
        let KernelMetadata { vector_registers, wavefront, .. } = self.metadata;
        let waves = (256 / vector_registers.clamp(64, 256).next_multiple_of(8)) * simds_per_unit;
        let by_memory = gpu.shared_bytes_per_team
            / self
                .metadata
                .shared_bytes
                .saturating_add(shared_bytes)
                .clamp(1, 1 << 30)
                .next_multiple_of(1024);
        match (waves / threads.div_ceil(wavefront).max(1)).min(by_memory) {
            // A large team may take a pair of units.
            0 => gpu.compute_units.div_ceil(2),
            teams => teams * gpu.compute_units,
        }
    }

    /// The packet, less its arguments and its signal. A GPU stops for good on a bad one, so it is checked.
    pub fn packet(&self, launch: &Launch, stack_bytes: usize) -> Result<Dispatch> {
        let KernelMetadata { shared_bytes, private_bytes, has_dynamic_stack, .. } = self.metadata;
        let refuse = |cause| Err(DeviceError::Failed(cause));
        let (threads, limit) =
            (launch.threads.into_iter().fold(1, u32::saturating_mul), launch.kernel.thread_limit);
        if !(1..=limit).contains(&threads) {
            return refuse(format!("it is given {threads} threads in a team, and can have {limit}"));
        }
        let [Some(grid_size_x), Some(grid_size_y), Some(grid_size_z)] =
            [0, 1, 2].map(|axis| launch.teams[axis].checked_mul(launch.threads[axis]))
        else {
            return refuse("its grid has 2^32 threads or more along one axis".into());
        };
        let (given, taken) = (size_of_val(&*launch.words), self.explicit_bytes);
        if given != taken.next_multiple_of(size_of::<u64>()) {
            return refuse(format!("it is given {given} bytes of arguments, and takes {taken}"));
        }
        // A large fixed part must not leave the rest of the stack without room.
        let stack_bytes = u32::try_from(stack_bytes).unwrap_or(u32::MAX);
        let with_stack = stack_bytes.max(private_bytes.saturating_add(stack_bytes / 2));
        let [workgroup_size_x, workgroup_size_y, workgroup_size_z] = launch.threads.map(|size| size as u16);
        Ok(Dispatch {
            header: header(HSA_PACKET_TYPE_KERNEL_DISPATCH, launch.is_cooperative),
            setup: dimensions(launch),
            workgroup_size_x,
            workgroup_size_y,
            workgroup_size_z,
            grid_size_x,
            grid_size_y,
            grid_size_z,
            private_segment_size: if has_dynamic_stack { with_stack } else { private_bytes },
            group_segment_size: shared_bytes.saturating_add(launch.shared_bytes),
            kernel_object: self.object.load(Relaxed),
            ..Dispatch::default()
        })
    }

    /// `block` has the kernel's size of arguments, and [`Entry::packet`] has accepted the launch.
    pub fn write_arguments(&self, launch: &Launch, block: &mut [u8]) {
        let (explicit, rest) = block.split_at_mut(self.explicit_bytes);
        for (place, word) in explicit.chunks_mut(size_of::<u64>()).zip(&launch.words) {
            place.copy_from_slice(&word.to_le_bytes()[..place.len()]);
        }
        rest.fill(0);
        let ([x, y, z], [i, j, k]) = (launch.teams, launch.threads);
        for (place, value) in
            self.hidden.iter().zip([x, y, z, i, j, k, dimensions(launch).into(), launch.shared_bytes])
        {
            block[place.clone()].copy_from_slice(&value.to_le_bytes()[..place.len()]);
        }
    }
}
