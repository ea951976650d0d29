//! flang's loops, which hand the library a function that runs one iteration.

use crate::platform::{self, NEIGHBOURS_SHARE_LOADS};
use crate::share::{Index, Member, Spans};
use crate::{Opaque, export};

type Body<I> = unsafe extern "C" fn(I, Opaque);

/// A `chunk` of 0 leaves the division to the device.
fn share<I: Index>(member: Member, trips: I, chunk: I) -> Spans<I> {
    if chunk != I::ZERO || NEIGHBOURS_SHARE_LOADS {
        member.chunks(trips, chunk.max(I::ONE))
    } else {
        Spans::single(member.block(trips))
    }
}

/// Each loop has one call of its body. Only then is a body of any size inlined, and so vectorised.
fn run<I: Index>(spans: Spans<I>, offset: I, body: impl Fn(I)) {
    for (start, length) in spans {
        let (mut index, end) = (offset + start, offset + start + length);
        while index < end {
            body(index);
            index = index + I::ONE;
        }
    }
}

fn run_in_league<I: Index>(trips: I, team_chunk: I, thread_chunk: I, body: impl Fn(I)) {
    let (team, thread) = (platform::team(), platform::thread_in_team());
    let (of_team, member) = match team.with(thread) {
        Some(member) if team_chunk == I::ZERO => (Spans::single((I::ZERO, trips)), member),
        _ => (share(team, trips, team_chunk), thread),
    };
    for (start, length) in of_team {
        run(share(member, length, thread_chunk), start, &body);
    }
}

macro_rules! loops {
    ($($index:ty: $threads:ident $teams:ident $both:ident;)*) => {$(export! {
        fn $threads(_: Opaque, body: Body<$index>, shared: Opaque, trips: $index, _: $index, chunk: $index, _: u8) {
            run(share(platform::thread_in_team(), trips, chunk), 0, |index| body(index, shared));
        }

        fn $teams(_: Opaque, body: Body<$index>, shared: Opaque, trips: $index, chunk: $index, _: u8) {
            run(share(platform::team(), trips, chunk), 0, |index| body(index, shared));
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
