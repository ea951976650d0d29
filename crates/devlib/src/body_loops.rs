//! flang's loops, which hand the library a function that runs one iteration.

use crate::platform::{self, NEIGHBOURS_SHARE_LOADS};
use crate::share::{Index, Member};
use crate::{Opaque, export};

type Body<I> = unsafe extern "C" fn(I, Opaque);

/// Runs one member's share of `trips` iterations. A `chunk` of 0 leaves the division to the device.
#[inline(always)]
fn run_share<I: Index>(member: Member, trips: I, chunk: I, body: impl Fn(I)) {
    let run = |start: I, length: I| {
        let (mut index, end) = (start, start + length);
        while index < end {
            body(index);
            index = index + I::ONE;
        }
    };
    if chunk != I::ZERO {
        member.chunks(trips, chunk, run);
    } else if NEIGHBOURS_SHARE_LOADS {
        member.chunks(trips, I::ONE, |index, _| body(index));
    } else {
        let (start, length) = member.block(trips);
        run(start, length);
    }
}

#[inline(always)]
fn run_in_league<I: Index>(trips: I, team_chunk: I, thread_chunk: I, body: impl Fn(I)) {
    let (team, thread) = (platform::team(), platform::thread_in_team());
    if team_chunk == I::ZERO {
        // Teams too many to number with their threads are more than enough by themselves.
        match team.with(thread) {
            Some(member) => run_share(member, trips, thread_chunk, &body),
            None if thread.number == 0 => run_share(team, trips, thread_chunk, &body),
            None => {}
        }
    } else {
        team.chunks(trips, team_chunk, |start, length| {
            run_share(thread, length, thread_chunk, |index| body(start + index));
        });
    }
}

macro_rules! loops {
    ($($index:ty: $threads:ident $teams:ident $both:ident;)*) => {$(export! {
        fn $threads(_: Opaque, body: Body<$index>, shared: Opaque, trips: $index, _: $index, chunk: $index, _: u8) {
            run_share(platform::thread_in_team(), trips, chunk, |index| body(index, shared));
        }

        fn $teams(_: Opaque, body: Body<$index>, shared: Opaque, trips: $index, chunk: $index, _: u8) {
            run_share(platform::team(), trips, chunk, |index| body(index, shared));
        }

        fn $both(
            _: Opaque, body: Body<$index>, shared: Opaque, trips: $index, _: $index,
            team_chunk: $index, thread_chunk: $index, _: u8,
        ) {
            run_in_league(trips, team_chunk, thread_chunk, |index| body(index, shared));
        }
    })*};
}

loops! {
    u32: __kmpc_for_static_loop_4 __kmpc_distribute_static_loop_4 __kmpc_distribute_for_static_loop_4;
    u32: __kmpc_for_static_loop_4u __kmpc_distribute_static_loop_4u __kmpc_distribute_for_static_loop_4u;
    u64: __kmpc_for_static_loop_8 __kmpc_distribute_static_loop_8 __kmpc_distribute_for_static_loop_8;
    u64: __kmpc_for_static_loop_8u __kmpc_distribute_static_loop_8u __kmpc_distribute_for_static_loop_8u;
}
