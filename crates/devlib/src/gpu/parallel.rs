//! Parallel regions.

use super::kernel::{self, WORK_ARGUMENTS};
use super::state::{self, ANYWHERE, IN_REGION, MAY_NEST, NARROWED_TO, NESTING, OUTERMOST, Settings, shared};
use super::{allocators, outlined};
use crate::platform::{self, thread_in_block};
use crate::{Opaque, allocation, export};

const ROOM_FOR_ARGUMENTS: usize = 16;

shared!(ARGUMENTS: [Opaque; ROOM_FOR_ARGUMENTS];);

/// The region's size as [`NARROWED_TO`] has it. A request below 1 is none.
fn narrowing(condition: i32, request: i32) -> u32 {
    let wanted = if request > 0 { request as u32 } else { state::wanted_threads::TEAM.get().into() };
    match wanted {
        _ if condition == 0 => 1,
        0 => 0,
        wanted if wanted < state::workers() => wanted,
        _ => 0,
    }
}

/// What the calling thread does in a region.
#[derive(Clone, Copy)]
enum Part {
    /// It runs the body alone. This holds the nesting and the settings to go back to.
    Nested(u8, Settings),
    Member,
    Idle,
    /// It waits for the workers.
    Main,
}

fn enter(condition: i32, request: i32, has_wrapper: bool) -> Part {
    if MAY_NEST.get() != 0 && IN_REGION.get() != 0 {
        let outer = Part::Nested(NESTING.own().get(), Settings::current());
        NESTING.own().set(NESTING.own().get().saturating_add(1));
        state::task_kind::set(0);
        return outer;
    }
    let (mut narrowed_to, mut part) = (narrowing(condition, request), Part::Member);
    if state::is_spmd() {
        platform::sync_block_aligned();
        if narrowed_to != 0 && thread_in_block().number >= narrowed_to {
            part = Part::Idle;
        }
    } else if narrowed_to != 1 && state::workers() != 0 && has_wrapper {
        part = Part::Main;
    } else {
        // flang gives no wrapper, and leaves shared variables on the stack, where no worker can reach them.
        narrowed_to = 1;
    }
    IN_REGION.set(1);
    NARROWED_TO.set(narrowed_to);
    state::inherit_settings();
    part
}

fn leave(part: Part) {
    if let Part::Nested(nesting, settings) = part {
        settings.restore();
        return NESTING.own().set(nesting);
    }
    if state::is_spmd() {
        platform::sync_block_aligned();
    }
    IN_REGION.set(0);
    NARROWED_TO.set(0);
}

/// Has the workers run a region, while the main thread waits.
#[inline(always)]
unsafe fn hand_to_workers(wrapper: Opaque, words: *const Opaque, count: usize) {
    let is_large = count > ROOM_FOR_ARGUMENTS;
    let arguments =
        if is_large { allocators::required(count * 8).cast() } else { ARGUMENTS.address().cast::<Opaque>() };
    // SAFETY: both have `count` words.
    let copy = |index: usize| (index < count).then(|| unsafe { *arguments.add(index) = *words.add(index) });
    // Written out, so that the optimiser sees each word arrive and can pass it directly.
    let copy_four = |first: usize| [copy(first), copy(first + 1), copy(first + 2), copy(first + 3)];
    _ = [copy_four(0), copy_four(4), copy_four(8), copy_four(12)];
    (ROOM_FOR_ARGUMENTS..count).for_each(|index| _ = copy(index));
    WORK_ARGUMENTS.set(arguments);
    kernel::announce(wrapper.cast());
    platform::sync_block();
    if is_large {
        allocation::release(arguments.cast());
    }
}

export! {
    fn __kmpc_parallel_60(
        _: Opaque, _: i32, condition: i32, request: i32, _: i32,
        body: Opaque, wrapper: Opaque, words: *const Opaque, count: usize, is_strict: i32,
    ) {
        let part = enter(condition, request, !wrapper.is_null());
        if is_strict != 0 && condition != 0 && request > state::thread_in_team().count as i32 {
            let numbers = [request as u64, state::thread_in_team().count.into()];
            platform::fail(c"a region asks for %lu threads with 'strict', and can have %lu", numbers);
        }
        // The one place for the call, which keeps the inlined code small.
        match part {
            Part::Nested(..) | Part::Member => {
                let global_number = if let Part::Member = part { OUTERMOST } else { ANYWHERE };
                outlined::call(body, global_number, words, count);
            }
            Part::Main => hand_to_workers(wrapper, words, count),
            Part::Idle => {}
        }
        leave(part);
    }

    fn __kmpc_global_thread_num(_: Opaque) -> i32 { ANYWHERE }
    fn __kmpc_parallel_level(_: Opaque, _: i32) -> u16 { state::level() as u16 }

    // The launch has settled the league, and threads cannot be placed.
    fn __kmpc_push_num_teams(_: Opaque, _: i32, _: i32, _: i32) {}
    fn __kmpc_push_num_teams_51(_: Opaque, _: i32, _: i32, _: i32, _: i32) {}
    fn __kmpc_push_proc_bind(_: Opaque, _: i32, _: i32) {}
}
