//! Reductions. The compiler supplies the functions that move and combine a thread's list of values, and
//! the thread that gets 1 from here adds its list to the original variables.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use core::sync::atomic::{AtomicU32, fence};

use super::barrier::lanes_among;
use super::kernel::LAUNCH_ENVIRONMENT;
use super::state::{self, NARROWED_TO};
use crate::platform::{self, thread_in_block};
use crate::{Opaque, export};

/// Fetches the list of the lane `distance` above. With [`ALL_COMBINE`] each lane combines it with its own;
/// with [`LOWER_COMBINE`] the lanes below `distance` do, and the others take it as theirs.
type Shuffle = unsafe extern "C" fn(list: Opaque, lane: i16, distance: i16, how: i16);
const ALL_COMBINE: i16 = 0;
const LOWER_COMBINE: i16 = 1;
/// Gives thread n the list of the first lane of warp n. The whole team calls it.
type Gather = unsafe extern "C" fn(list: Opaque, warps: u32);
/// Copies or combines, between a list and one record of the league's buffer.
type Exchange = unsafe extern "C" fn(buffer: Opaque, record: u32, list: Opaque);

#[repr(C)]
struct LaunchEnvironment {
    teams_done: AtomicU32,
    _unused: u32,
    buffer: Opaque,
}

fn launch_environment() -> &'static LaunchEnvironment {
    // SAFETY: the runtime passes one to each kernel with a teams reduction.
    unsafe { &*LAUNCH_ENVIRONMENT.get().cast() }
}

/// The lanes of this warp that take part. Those that have ended or never were may be among them.
fn lanes() -> u64 {
    match NARROWED_TO.get() {
        0 => u64::MAX,
        threads => lanes_among(threads),
    }
}

/// Leaves the result of a warp's first `count` lanes in lane 0.
#[inline(always)]
unsafe fn reduce_lanes(list: Opaque, shuffle: Shuffle, mut count: u32) {
    let warp = platform::warp_size();
    // SAFETY: the caller vouches for the list.
    unsafe {
        if count >= warp {
            for step in 0..warp.trailing_zeros() {
                shuffle(list, 0, (warp >> (step + 1)) as i16, ALL_COMBINE);
            }
            return;
        }
        while count > 1 {
            shuffle(list, (thread_in_block().number & (warp - 1)) as i16, (count / 2) as i16, LOWER_COMBINE);
            count -= count / 2;
        }
    }
}

export! {
    fn __kmpc_nvptx_parallel_reduce_nowait_v2(_: Opaque, _: u64, list: Opaque, shuffle: Shuffle, gather: Gather) -> i32 {
        // A kernel that was written as SPMD has none of these in its sequential code.
        let is_outermost = state::is_spmd_by_origin() && state::nesting() == 0;
        let thread = if is_outermost { state::thread_in_region() } else { state::thread_in_team() };
        let warp = platform::warp_size();
        reduce_lanes(list, shuffle, thread.count - (thread.number & !(warp - 1)));
        if thread.count > warp {
            let warps = (thread.count + warp - 1) >> warp.trailing_zeros();
            gather(list, warps);
            if thread.number < warp {
                reduce_lanes(list, shuffle, warps);
            }
        }
        (thread.number == 0).into()
    }

    /// Each team's first thread leaves its list in the buffer, and the last team's first warp combines
    /// them. The order depends only on the launch's size, so results repeat exactly.
    fn __kmpc_nvptx_teams_reduce_nowait_v2(
        _: Opaque, buffer: Opaque, records: u32, _: u64, list: Opaque, shuffle: Shuffle, _: Gather,
        store: Exchange, add_to_record: Exchange, load: Exchange, add_to_list: Exchange,
    ) -> i32 {
        let (team, done) = (platform::team(), &launch_environment().teams_done);
        let (lane, helpers) = match state::is_spmd() {
            true => (thread_in_block().number, state::thread_in_region().count.min(platform::warp_size())),
            false => (0, 1),
        };
        if lane >= helpers {
            return 0;
        }
        let mut is_last = false;
        if lane == 0 {
            let record = team.number % records.max(1);
            if record == team.number {
                store(buffer, record, list);
            } else {
                // Teams start in order, so those that use the buffer earlier are running or done.
                while done.load(Acquire) < team.number - record {
                    platform::pause();
                }
                add_to_record(buffer, record, list);
            }
            is_last = done.fetch_add(1, AcqRel) == team.count - 1;
        }
        if state::is_spmd() {
            is_last = platform::ballot(lanes(), is_last) != 0;
        }
        if !is_last {
            return 0;
        }
        fence(Acquire);
        let used = team.count.min(records);
        if lane < used {
            load(buffer, lane, list);
            let mut record = lane + helpers;
            while record < used {
                add_to_list(buffer, record, list);
                record += helpers;
            }
        }
        reduce_lanes(list, shuffle, used.min(helpers));
        done.store(0, Relaxed);
        (lane == 0).into()
    }

    fn __kmpc_reduction_get_fixed_buffer() -> Opaque { launch_environment().buffer }

    fn __kmpc_shuffle_int32(value: u32, distance: i16, width: i16) -> u32 {
        platform::shuffle_down(lanes(), value, distance as u32, width as u32)
    }

    fn __kmpc_shuffle_int64(value: u64, distance: i16, width: i16) -> u64 {
        let low = __kmpc_shuffle_int32(value as u32, distance, width);
        u64::from(__kmpc_shuffle_int32((value >> 32) as u32, distance, width)) << 32 | u64::from(low)
    }
}
