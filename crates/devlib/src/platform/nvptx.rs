//! NVIDIA GPUs, from compute capability 7.0. A link name that starts with `gpu.` is LLVM's intrinsic.

pub use crate::gpu::common::*;
use crate::{Opaque, export};

/// Whether a thread can wait for another of its warp.
pub const LANES_RUN_ALONE: bool = true;

unsafe extern "C" {
    #[link_name = "gpu.nvvm.read.ptx.sreg.tid.x"]
    safe fn thread_x() -> u32;
    #[link_name = "gpu.nvvm.read.ptx.sreg.tid.y"]
    safe fn thread_y() -> u32;
    #[link_name = "gpu.nvvm.read.ptx.sreg.tid.z"]
    safe fn thread_z() -> u32;
    #[link_name = "gpu.nvvm.read.ptx.sreg.ntid.x"]
    safe fn threads_x() -> u32;
    #[link_name = "gpu.nvvm.read.ptx.sreg.ntid.y"]
    safe fn threads_y() -> u32;
    #[link_name = "gpu.nvvm.read.ptx.sreg.ntid.z"]
    safe fn threads_z() -> u32;
    #[link_name = "gpu.nvvm.read.ptx.sreg.ctaid.x"]
    safe fn block_x() -> u32;
    #[link_name = "gpu.nvvm.read.ptx.sreg.ctaid.y"]
    safe fn block_y() -> u32;
    #[link_name = "gpu.nvvm.read.ptx.sreg.ctaid.z"]
    safe fn block_z() -> u32;
    #[link_name = "gpu.nvvm.read.ptx.sreg.nctaid.x"]
    safe fn blocks_x() -> u32;
    #[link_name = "gpu.nvvm.read.ptx.sreg.nctaid.y"]
    safe fn blocks_y() -> u32;
    #[link_name = "gpu.nvvm.read.ptx.sreg.nctaid.z"]
    safe fn blocks_z() -> u32;
    #[link_name = "gpu.nvvm.read.ptx.sreg.globaltimer"]
    pub safe fn ticks() -> u64;
    #[link_name = "gpu.nvvm.barrier.cta.sync.aligned.all"]
    safe fn aligned_barrier(number: u32);
    #[link_name = "gpu.nvvm.barrier.cta.sync.all"]
    safe fn barrier(number: u32);
    #[link_name = "gpu.nvvm.barrier.cta.sync.count"]
    safe fn counted_barrier(number: u32, threads: u32);
    #[link_name = "gpu.nvvm.bar.warp.sync"]
    safe fn warp_barrier(lanes: u32);
    #[link_name = "gpu.nvvm.activemask"]
    safe fn active_mask() -> u32;
    #[link_name = "gpu.nvvm.vote.ballot.sync"]
    safe fn vote(lanes: u32, aye: bool) -> u32;
    #[link_name = "gpu.nvvm.shfl.sync.down.i32"]
    safe fn shift(lanes: u32, value: u32, distance: u32, bounds: u32) -> u32;
    #[link_name = "gpu.nvvm.nanosleep"]
    safe fn sleep(nanoseconds: u32);
    #[link_name = "gpu.nvvm.isspacep.local"]
    pub safe fn is_on_stack(address: Opaque) -> bool;
    safe fn vprintf(format: *const u8, arguments: Opaque) -> i32;
    safe fn __assertfail(
        condition: *const u8,
        file: *const u8,
        line: u32,
        function: *const u8,
        char_size: usize,
    );
}

pub fn thread() -> [u32; 3] {
    [thread_x(), thread_y(), thread_z()]
}

pub fn threads() -> [u32; 3] {
    [threads_x(), threads_y(), threads_z()]
}

pub fn block() -> [u32; 3] {
    [block_x(), block_y(), block_z()]
}

pub fn blocks() -> [u32; 3] {
    [blocks_x(), blocks_y(), blocks_z()]
}

pub fn warp_size() -> u32 {
    32
}

/// A barrier that all threads of the block reach at one instruction.
pub fn sync_block_aligned() {
    aligned_barrier(0);
}

pub fn sync_block() {
    barrier(8);
}

/// A barrier for the block's first threads, if the hardware has one.
pub fn try_sync_first(threads: u32) -> bool {
    threads.is_multiple_of(32).then(|| counted_barrier(7, threads)).is_some()
}

pub fn sync_lanes(lanes: u64) {
    warp_barrier(lanes as u32);
}

pub fn active_lanes() -> u64 {
    active_mask().into()
}

pub fn ballot(lanes: u64, aye: bool) -> u64 {
    vote(lanes as u32, aye).into()
}

/// The value of the lane `distance` above, within groups of `width` lanes.
pub fn shuffle_down(lanes: u64, value: u32, distance: u32, width: u32) -> u32 {
    shift(lanes as u32, value, distance, (32 - width) << 8 | 31)
}

pub fn pause() {
    sleep(32);
}

pub fn print(format: *const u8, arguments: Opaque) -> i32 {
    vprintf(format, arguments)
}

export! {
    fn __assert_fail(condition: *const u8, file: *const u8, line: u32, function: *const u8) -> ! {
        __assertfail(condition, file, line, function, 1);
        trap()
    }
}
