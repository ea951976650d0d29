//! The `omp_` routines that ask about the device, the team and the settings.

use super::state::{self, IN_REGION, schedule_chunk, schedule_kind, thread_in_team, wanted_threads};
use crate::share::Member;
use crate::{Opaque, export, platform};

const MONOTONIC: u32 = 1 << 31;

/// The runtime fills it in when it loads the image.
#[repr(C)]
struct DeviceEnvironment {
    debug_bits: u32,
    devices: i32,
    device: i32,
    dynamic_shared_bytes: u32,
    clock_hertz: u64,
    /// Pairs of a function's host and device addresses, sorted.
    indirect_table: u64,
    indirect_pairs: usize,
    resident_warps: u64,
}

#[unsafe(export_name = "__omp_rtl_device_environment")]
static mut ENVIRONMENT: DeviceEnvironment =
    // SAFETY: all fields are numbers.
    unsafe { core::mem::zeroed() };

/// The calling thread's ancestor at a level, in its team.
fn ancestor(level: i32) -> Option<Member> {
    let level = u32::try_from(level).ok().filter(|&level| level <= state::level())?;
    Some(if level == 1 { state::thread_in_region() } else { Member::ALONE })
}

export! {
    fn omp_get_thread_num() -> u32 { thread_in_team().number }
    fn omp_get_num_threads() -> u32 { thread_in_team().count }
    fn omp_get_team_num() -> u32 { platform::team().number }
    fn omp_get_num_teams() -> u32 { platform::team().count }
    fn omp_get_max_teams() -> u32 { platform::team().count }
    fn omp_get_thread_limit() -> u32 { state::workers().max(1) }
    fn omp_get_teams_thread_limit() -> u32 { omp_get_thread_limit() }
    fn omp_get_num_procs() -> u32 { platform::thread_in_block().count }
    fn omp_get_level() -> u32 { state::level() }
    fn omp_get_active_level() -> i32 { (IN_REGION.get() != 0 && state::thread_in_region().count > 1).into() }
    fn omp_in_parallel() -> i32 { omp_get_active_level() }
    fn omp_get_ancestor_thread_num(level: i32) -> i32 { ancestor(level).map_or(-1, |it| it.number as i32) }
    fn omp_get_team_size(level: i32) -> i32 { ancestor(level).map_or(-1, |it| it.count as i32) }

    fn omp_set_num_threads(threads: i32) { wanted_threads::set(threads.clamp(1, u16::MAX.into()) as u16) }

    fn omp_get_max_threads() -> u32 {
        match wanted_threads::get() {
            0 => omp_get_thread_limit(),
            wanted => wanted.into(),
        }
    }

    fn omp_set_schedule(kind: u32, chunk: i32) {
        schedule_kind::set((kind & 0x7f | (kind & MONOTONIC) >> 24) as u8);
        schedule_chunk::set(chunk.max(0) as u32);
    }

    fn omp_get_schedule(kind: &mut u32, chunk: &mut u32) {
        let packed = u32::from(schedule_kind::get());
        (*kind, *chunk) = (packed & 0x7f | (packed << 24) & MONOTONIC, schedule_chunk::get());
    }

    // There is one active level, a team's size is never adjusted, and threads have no places.
    fn omp_set_dynamic(_: i32) {}
    fn omp_get_dynamic() -> i32 { 0 }
    fn omp_set_nested(_: i32) {}
    fn omp_get_nested() -> i32 { 0 }
    fn omp_set_max_active_levels(_: i32) {}
    fn omp_get_max_active_levels() -> i32 { 1 }
    fn omp_get_supported_active_levels() -> i32 { 1 }
    fn omp_get_cancellation() -> i32 { 0 }
    fn omp_get_proc_bind() -> i32 { 0 }
    fn omp_get_num_places() -> i32 { 0 }
    fn omp_get_place_num() -> i32 { -1 }
    fn omp_get_place_num_procs(_: i32) -> i32 { 0 }
    fn omp_get_place_proc_ids(_: i32, _: Opaque) {}
    fn omp_get_partition_num_places() -> i32 { 0 }
    fn omp_get_partition_place_nums(_: Opaque) {}

    fn omp_is_initial_device() -> i32 { 0 }
    fn omp_get_num_devices() -> i32 { ENVIRONMENT.devices }
    fn omp_get_initial_device() -> i32 { ENVIRONMENT.devices }
    fn omp_get_device_num() -> i32 { ENVIRONMENT.device }
    fn omp_get_default_device() -> i32 { ENVIRONMENT.device }
    fn omp_get_wtick() -> f64 { 1.0 / ENVIRONMENT.clock_hertz as f64 }
    fn omp_get_wtime() -> f64 { platform::ticks() as f64 * omp_get_wtick() }

    /// The device's version of an `indirect` function; any other address is kept.
    #[inline(never)]
    fn __llvm_omp_indirect_call_lookup(host: Opaque) -> Opaque {
        if ENVIRONMENT.indirect_pairs == 0 {
            return host;
        }
        let pairs = core::slice::from_raw_parts(ENVIRONMENT.indirect_table as *const [Opaque; 2], ENVIRONMENT.indirect_pairs);
        pairs.get(pairs.partition_point(|pair| pair[0] < host)).filter(|pair| pair[0] == host).map_or(host, |pair| pair[1])
    }
}
