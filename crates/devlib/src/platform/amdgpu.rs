//! AMD GPUs, with code objects from version 5. A link name that starts with `gpu.` is LLVM's intrinsic.

pub use crate::gpu::common::*;
use crate::mailbox::Kind;
use crate::{Opaque, export};

/// Whether a thread can wait for another of its wavefront.
pub const LANES_RUN_ALONE: bool = false;

/// The start of the arguments that the runtime puts after a kernel's own.
#[repr(C)]
struct HiddenArguments {
    blocks: [u32; 3],
    threads: [u16; 3],
}

unsafe extern "C" {
    #[link_name = "gpu.amdgcn.workitem.id.x"]
    safe fn thread_x() -> u32;
    #[link_name = "gpu.amdgcn.workitem.id.y"]
    safe fn thread_y() -> u32;
    #[link_name = "gpu.amdgcn.workitem.id.z"]
    safe fn thread_z() -> u32;
    #[link_name = "gpu.amdgcn.workgroup.id.x"]
    safe fn block_x() -> u32;
    #[link_name = "gpu.amdgcn.workgroup.id.y"]
    safe fn block_y() -> u32;
    #[link_name = "gpu.amdgcn.workgroup.id.z"]
    safe fn block_z() -> u32;
    #[link_name = "gpu.amdgcn.wavefrontsize"]
    pub safe fn warp_size() -> u32;
    #[link_name = "gpu.readsteadycounter"]
    pub safe fn ticks() -> u64;
    #[link_name = "gpu.amdgcn.s.barrier"]
    safe fn barrier();
    #[link_name = "gpu.amdgcn.wave.barrier"]
    safe fn wave_barrier();
    #[link_name = "gpu.amdgcn.ballot.i64"]
    safe fn vote(aye: bool) -> u64;
    #[link_name = "gpu.amdgcn.mbcnt.lo"]
    safe fn count_low_lanes_below(lanes: u32, plus: u32) -> u32;
    #[link_name = "gpu.amdgcn.mbcnt.hi"]
    safe fn count_high_lanes_below(lanes: u32, plus: u32) -> u32;
    #[link_name = "gpu.amdgcn.ds.bpermute"]
    safe fn value_of_lane(lane_times_4: u32, value: u32) -> u32;
    #[link_name = "gpu.amdgcn.s.sleep"]
    safe fn sleep(periods: u32);
    #[link_name = "gpu.amdgcn.is.private"]
    pub safe fn is_on_stack(address: Opaque) -> bool;
    #[link_name = "glue.hidden_arguments"]
    safe fn hidden_arguments() -> &'static HiddenArguments;
}

pub fn thread() -> [u32; 3] {
    [thread_x(), thread_y(), thread_z()]
}

pub fn threads() -> [u32; 3] {
    let [x, y, z] = hidden_arguments().threads;
    [x.into(), y.into(), z.into()]
}

pub fn block() -> [u32; 3] {
    [block_x(), block_y(), block_z()]
}

pub fn blocks() -> [u32; 3] {
    hidden_arguments().blocks
}

pub fn sync_block_aligned() {
    sync_block();
}

pub fn sync_block() {
    fence_block();
    barrier();
    fence_block();
}

/// The hardware has no barrier for a part of a block.
pub fn try_sync_first(_: u32) -> bool {
    false
}

pub fn sync_lanes(_: u64) {
    wave_barrier();
}

pub fn active_lanes() -> u64 {
    vote(true)
}

pub fn ballot(lanes: u64, aye: bool) -> u64 {
    vote(aye) & lanes
}

/// The value of the lane `distance` above, within groups of `width` lanes.
pub fn shuffle_down(_: u64, value: u32, distance: u32, width: u32) -> u32 {
    let lane = count_high_lanes_below(u32::MAX, count_low_lanes_below(u32::MAX, 0));
    let source = if (lane & (width - 1)) + distance < width { lane + distance } else { lane };
    value_of_lane(source * 4, value)
}

pub fn pause() {
    sleep(1);
}

pub fn print(format: *const u8, arguments: Opaque) -> i32 {
    post(Kind::Output, format, arguments.cast());
    0
}

export! {
    fn __assert_fail(condition: *const u8, file: *const u8, line: u32, function: *const u8) -> ! {
        let arguments = [file as u64, line.into(), function as u64, condition as u64];
        report(Kind::Error, c"%s:%lu: %s: assertion `%s` failed", arguments);
        trap()
    }
}
