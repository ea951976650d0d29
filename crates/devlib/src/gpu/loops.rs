//! clang's loops, which ask the library for bounds. Their step is 1, and both bounds are inclusive.
//!
//! A loop with `ordered` runs on the team's first thread, since on AMD GPUs the threads of a wavefront
//! cannot wait for each other.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::barrier::sync_team;
use super::state::{self, shared};
use crate::share::{Index, Member};
use crate::{Opaque, export, platform};

const MODIFIERS: u32 = 3 << 29;
const STATIC_CHUNKED: u32 = 33;
const STATIC: u32 = 34;
const DYNAMIC: u32 = 35;
const GUIDED: u32 = 36;
const RUNTIME: u32 = 37;
const STATIC_FOR_SIMD: u32 = 45;
const GUIDED_FOR_SIMD: u32 = 46;
const RUNTIME_FOR_SIMD: u32 = 47;
const ORDERED: core::ops::Range<u32> = 65..72;
const DISTRIBUTE_CHUNKED: u32 = 91;

/// A loop whose chunks the threads ask for one by one.
#[derive(Clone, Copy)]
struct Dispatch {
    first: u64,
    trips: u64,
    chunk: u64,
    schedule: u32,
}

shared! {
    DISPATCH: Dispatch;
    /// The iterations given out so far.
    DISPATCHED: u64;
    /// 1 while the team is in a loop with dependences between iterations.
    HAS_DEPENDENCES: u8;
}

pub fn reset() {
    HAS_DEPENDENCES.set(0);
}

/// The variables of the calling thread that describe its chunk.
struct Bounds<'a, I> {
    is_last: &'a mut i32,
    lower: &'a mut I,
    upper: &'a mut I,
    stride: &'a mut I,
}

impl<I: Index> Bounds<'_, I> {
    #[inline(always)]
    fn set(&mut self, lower: I, length: I) {
        (*self.lower, *self.upper) = (lower, lower + length - I::ONE);
    }

    /// Narrows the whole loop to a member's first chunk.
    #[inline(always)]
    fn share(&mut self, member: Member, schedule: u32, chunk: I) {
        let (first, span) = (*self.lower, *self.upper - *self.lower);
        let (number, count) = (I::from(member.number), I::from(member.count));
        if matches!(schedule & !MODIFIERS, STATIC_CHUNKED | STATIC_FOR_SIMD | DISTRIBUTE_CHUNKED) {
            let chunk = chunk.max(I::ONE);
            self.set(first + number * chunk, chunk);
            *self.stride = count * chunk;
            *self.is_last = (span / chunk % count.max(I::ONE) == number).into();
        } else {
            let (start, length) = member.block(span + I::ONE);
            self.set(first + start, length);
            *self.stride = span + I::ONE;
            *self.is_last = (length != I::ZERO && start + length - I::ONE == span).into();
        }
    }

    /// In an SPMD kernel each thread that is told of the last iteration stores its own `lastprivate`
    /// copies. So only one is told: the one that the default schedule gives that iteration to.
    #[inline(always)]
    fn share_in_league(mut self, schedule: u32, chunk: I) {
        let last = *self.upper;
        self.share(platform::team(), schedule, chunk);
        if state::is_spmd_by_origin() && *self.is_last != 0 {
            let (thread, length) = (platform::thread_in_block(), *self.upper - *self.lower + I::ONE);
            let owner = (last - *self.lower) % length.max(I::ONE) % I::from(thread.count.max(1));
            *self.is_last = (owner == thread.number.into()).into();
        }
    }

    #[inline(always)]
    fn share_in_team(mut self, thread: Member, schedule: u32, chunk: I) {
        if HAS_DEPENDENCES.get() == 0 {
            self.share(thread, schedule, chunk);
        } else if thread.number == 0 {
            self.share(Member::ALONE, schedule, chunk);
        } else {
            *self.is_last = 0;
            self.set(*self.upper + I::ONE, I::ZERO);
        }
    }
}

impl Dispatch {
    fn new(first: u64, trips: u64, schedule: u32, chunk: u64) -> Self {
        let (schedule, chunk) = match schedule & !MODIFIERS {
            RUNTIME | RUNTIME_FOR_SIMD => {
                match (state::schedule_kind::get() & 0x7f, state::schedule_chunk::get().into()) {
                    (2, chunk) => (DYNAMIC, chunk),
                    (3, chunk) => (GUIDED, chunk),
                    (1, 0) => (STATIC, 0),
                    (_, chunk) => (STATIC_CHUNKED, chunk),
                }
            }
            schedule if ORDERED.contains(&schedule) => (ORDERED.start, 0),
            GUIDED_FOR_SIMD => (GUIDED, chunk),
            schedule @ (STATIC | DYNAMIC | GUIDED) => (schedule, chunk),
            _ => (STATIC_CHUNKED, chunk),
        };
        let schedule = if HAS_DEPENDENCES.get() != 0 { ORDERED.start } else { schedule };
        Self { first, trips, chunk: chunk.clamp(1, trips.max(1)), schedule }
    }

    fn start(self, thread: Member) {
        if thread.count > 1 {
            // Other threads may still be in the loop before.
            sync_team();
            if thread.number == 0 {
                DISPATCH.set(self);
                DISPATCHED.set(0);
            }
            sync_team();
        }
    }

    /// The start and length of a thread's next chunk, after it has had `taken`.
    fn next(self, thread: Member, taken: u64) -> Option<(u64, u64)> {
        // SAFETY: between the barriers of `start`, it is only used as an atomic.
        let dispatched = unsafe { AtomicU64::from_ptr(DISPATCHED.address()) };
        let count = u64::from(thread.count.max(1));
        let (start, length) = match self.schedule {
            DYNAMIC => (dispatched.fetch_add(self.chunk, Relaxed), self.chunk),
            GUIDED => {
                let left = self.trips.saturating_sub(dispatched.load(Relaxed));
                let length = self.chunk.max(left / (2 * count));
                (dispatched.fetch_add(length, Relaxed), length)
            }
            STATIC_CHUNKED => {
                ((taken * count + u64::from(thread.number)).saturating_mul(self.chunk), self.chunk)
            }
            STATIC if taken == 0 => thread.block(self.trips),
            _ if taken == 0 && thread.number == 0 => (0, self.trips),
            _ => return None,
        };
        (start < self.trips).then(|| (start, length.min(self.trips - start)))
    }
}

/// A thread has no memory of its own here, so its variables serve. They start as the whole loop, and the
/// stride, which such a loop does not use, starts at 1 and counts the chunks.
#[inline(always)]
fn next_chunk<I: Index + Into<u64>>(mut bounds: Bounds<I>, thread: Member, narrow: fn(u64) -> I) -> i32 {
    let taken = (*bounds.stride).into() - 1;
    *bounds.stride = *bounds.stride + I::ONE;
    if thread.count == 1 {
        *bounds.is_last = 1;
        return (taken == 0).into();
    }
    let dispatch = DISPATCH.get();
    let Some((start, length)) = dispatch.next(thread, taken) else { return 0 };
    bounds.set(narrow(dispatch.first + start), narrow(length));
    *bounds.is_last = (start + length == dispatch.trips).into();
    1
}

macro_rules! loops {
    ($($index:ty: $for:ident $distribute:ident $init:ident $next:ident $fini:ident;)*) => {$(export! {
        fn $for(
            _: Opaque, thread: i32, schedule: u32, is_last: &mut i32,
            lower: &mut $index, upper: &mut $index, stride: &mut $index, _: $index, chunk: $index,
        ) {
            Bounds { is_last, lower, upper, stride }.share_in_team(state::thread_of(thread), schedule, chunk);
        }

        fn $distribute(
            _: Opaque, _: i32, schedule: u32, is_last: &mut i32,
            lower: &mut $index, upper: &mut $index, stride: &mut $index, _: $index, chunk: $index,
        ) {
            Bounds { is_last, lower, upper, stride }.share_in_league(schedule, chunk);
        }

        fn $init(_: Opaque, thread: i32, schedule: u32, lower: $index, upper: $index, _: $index, chunk: $index) {
            Dispatch::new(lower.into(), (upper - lower + 1).into(), schedule, chunk.into()).start(state::thread_of(thread));
        }

        fn $next(
            _: Opaque, thread: i32, is_last: &mut i32, lower: &mut $index, upper: &mut $index, stride: &mut $index,
        ) -> i32 {
            next_chunk(Bounds { is_last, lower, upper, stride }, state::thread_of(thread), |wide| wide as $index)
        }

        fn $fini(_: Opaque, _: i32) {}
    })*};
}

loops! {
    u32: __kmpc_for_static_init_4 __kmpc_distribute_static_init_4
        __kmpc_dispatch_init_4 __kmpc_dispatch_next_4 __kmpc_dispatch_fini_4;
    u32: __kmpc_for_static_init_4u __kmpc_distribute_static_init_4u
        __kmpc_dispatch_init_4u __kmpc_dispatch_next_4u __kmpc_dispatch_fini_4u;
    u64: __kmpc_for_static_init_8 __kmpc_distribute_static_init_8
        __kmpc_dispatch_init_8 __kmpc_dispatch_next_8 __kmpc_dispatch_fini_8;
    u64: __kmpc_for_static_init_8u __kmpc_distribute_static_init_8u
        __kmpc_dispatch_init_8u __kmpc_dispatch_next_8u __kmpc_dispatch_fini_8u;
}

fn set_dependences(thread: i32, value: u8) {
    if state::thread_of(thread).count > 1 {
        sync_team();
        HAS_DEPENDENCES.set(value);
    }
}

export! {
    fn __kmpc_for_static_fini(_: Opaque, _: i32) {}
    fn __kmpc_distribute_static_fini(_: Opaque, _: i32) {}
    fn __kmpc_dispatch_deinit(_: Opaque, _: i32) {}
    fn __kmpc_ordered(_: Opaque, _: i32) {}
    fn __kmpc_end_ordered(_: Opaque, _: i32) {}
    fn __kmpc_doacross_init(_: Opaque, thread: i32, _: i32, _: Opaque) { set_dependences(thread, 1) }
    fn __kmpc_doacross_fini(_: Opaque, thread: i32) { set_dependences(thread, 0) }
    fn __kmpc_doacross_wait(_: Opaque, _: i32, _: Opaque) {}
    fn __kmpc_doacross_post(_: Opaque, _: i32, _: Opaque) {}
}
