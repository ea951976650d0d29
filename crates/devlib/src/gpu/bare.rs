//! The routines of LLVM's `ompx.h`, for kernels that are written for an exact grid.

use crate::{export, platform};

fn along([x, y, z]: [u32; 3], dimension: i32) -> u32 {
    match dimension {
        0 => x,
        1 => y,
        _ => z,
    }
}

export! {
    fn ompx_thread_id(dimension: i32) -> u32 { along(platform::thread(), dimension) }
    fn ompx_block_dim(dimension: i32) -> u32 { along(platform::threads(), dimension) }
    fn ompx_block_id(dimension: i32) -> u32 { along(platform::block(), dimension) }
    fn ompx_grid_dim(dimension: i32) -> u32 { along(platform::blocks(), dimension) }
    fn ompx_sync_block(_: i32) { platform::sync_block_aligned() }
    fn ompx_sync_block_acq_rel() { platform::sync_block_aligned() }
    fn ompx_sync_block_divergent(_: i32) { platform::sync_block() }
    fn ompx_ballot_sync(lanes: u64, aye: i32) -> u64 { platform::ballot(lanes, aye != 0) }

    fn ompx_shfl_down_sync_i(lanes: u64, value: u32, distance: u32, width: u32) -> u32 {
        platform::shuffle_down(lanes, value, distance, width)
    }

    fn ompx_shfl_down_sync_l(lanes: u64, value: u64, distance: u32, width: u32) -> u64 {
        let half = |shift: u32| u64::from(platform::shuffle_down(lanes, (value >> shift) as u32, distance, width)) << shift;
        half(0) | half(32)
    }

    fn ompx_shfl_down_sync_f(lanes: u64, value: f32, distance: u32, width: u32) -> f32 {
        f32::from_bits(ompx_shfl_down_sync_i(lanes, value.to_bits(), distance, width))
    }

    fn ompx_shfl_down_sync_d(lanes: u64, value: f64, distance: u32, width: u32) -> f64 {
        f64::from_bits(ompx_shfl_down_sync_l(lanes, value.to_bits(), distance, width))
    }
}
