//! What a team and its threads remember, in the block's shared memory.
//!
//! It is laid out for the optimiser. Each fact is a variable of its own, and in a common kernel each is
//! either never read or only ever given one value, so all of them vanish. Every thread writes the first
//! values itself, so no barrier is needed for them.

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;

use crate::platform::{self, thread_in_block};
use crate::share::Member;

pub const MOST_THREADS: usize = 1024;

/// A variable in shared memory. It starts undefined.
#[repr(transparent)]
pub struct Shared<T>(UnsafeCell<MaybeUninit<T>>);

// SAFETY: barriers separate the writes of different values from each other and from the reads.
unsafe impl<T> Sync for Shared<T> {}

impl<T> Shared<T> {
    pub const fn new() -> Self {
        Self(UnsafeCell::new(MaybeUninit::uninit()))
    }

    pub fn address(&self) -> *mut T {
        self.0.get().cast()
    }

    pub fn get(&self) -> T {
        // SAFETY: each variable is set before it is read.
        unsafe { self.address().read() }
    }

    pub fn set(&self, value: T) {
        // SAFETY: the variable is live for the whole kernel.
        unsafe { self.address().write(value) }
    }
}

impl<T> Shared<[T; MOST_THREADS]> {
    /// The calling thread's element.
    pub fn own(&self) -> &Shared<T> {
        // SAFETY: no block has more threads.
        unsafe { &*self.address().cast::<Shared<T>>().add(thread_in_block().number as usize) }
    }
}

macro_rules! shared {
    ($($(#[$attribute:meta])* $visibility:vis $name:ident: $type:ty;)*) => {$(
        $(#[$attribute])*
        #[unsafe(link_section = ".shared")]
        $visibility static $name: $crate::gpu::state::Shared<$type> = $crate::gpu::state::Shared::new();
    )*};
}
pub(super) use shared;

shared! {
    /// As the compiler gives it.
    pub MODE: u8;
    /// 0 if the compiler has seen that no parallel region is inside another.
    pub MAY_NEST: u8;
    /// 1 inside the outermost parallel region.
    pub IN_REGION: u8;
    /// How many threads that region has, or 0 for all that there are.
    pub NARROWED_TO: u32;
    /// How many more regions a thread is inside.
    pub NESTING: [u8; MOST_THREADS];
}

pub fn is_spmd() -> bool {
    MODE.get() & 2 != 0
}

/// Whether the compiler wrote the kernel as SPMD. Otherwise it is generic, or the optimiser converted it.
pub fn is_spmd_by_origin() -> bool {
    MODE.get() & 1 == 0
}

/// The most threads that a region can have. In a generic kernel it may be 0.
pub fn workers() -> u32 {
    let threads = thread_in_block().count;
    if is_spmd() { threads } else { threads.saturating_sub(platform::warp_size()) }
}

pub fn main_thread() -> u32 {
    (thread_in_block().count - 1) & !(platform::warp_size() - 1)
}

pub fn nesting() -> u32 {
    if MAY_NEST.get() != 0 { NESTING.own().get().into() } else { 0 }
}

pub fn level() -> u32 {
    u32::from(IN_REGION.get()) + nesting()
}

/// The calling thread's place in the outermost region, given that it is in it.
pub fn thread_in_region() -> Member {
    match NARROWED_TO.get() {
        0 => Member { number: thread_in_block().number, count: workers() },
        1 => Member::ALONE,
        count => Member { number: thread_in_block().number, count },
    }
}

pub fn thread_in_team() -> Member {
    if IN_REGION.get() != 0 && nesting() == 0 { thread_in_region() } else { Member::ALONE }
}

// Generated code hands a global thread number back to the library, and has no other use for it. Any but
// `ANYWHERE` says "in the outermost region", which the optimiser can follow where it cannot follow memory.
pub const ANYWHERE: i32 = -1;
pub const OUTERMOST: i32 = 0;

pub fn thread_of(global_number: i32) -> Member {
    if global_number == ANYWHERE { thread_in_team() } else { thread_in_region() }
}

/// Defines the internal control variables. Each has a value for the team's sequential code, which a
/// thread copies when it joins a region.
macro_rules! settings {
    ($($(#[$attribute:meta])* $name:ident: $type:ty = $first:expr;)*) => {
        $($(#[$attribute])* pub mod $name {
            shared! {
                pub TEAM: $type;
                pub THREADS: [$type; super::MOST_THREADS];
            }

            pub fn get() -> $type {
                if super::IN_REGION.get() != 0 { THREADS.own().get() } else { TEAM.get() }
            }

            pub fn set(value: $type) {
                if super::IN_REGION.get() != 0 { THREADS.own().set(value) } else { TEAM.set(value) }
            }
        })*

        pub fn reset_settings() {
            $($name::TEAM.set($first);)*
        }

        pub fn inherit_settings() {
            $($name::THREADS.own().set($name::TEAM.get());)*
        }

        /// What a task or a nested region puts back when it ends.
        #[derive(Clone, Copy)]
        pub struct Settings {
            $($name: $type,)*
        }

        impl Settings {
            pub fn current() -> Self {
                Self { $($name: $name::get(),)* }
            }

            pub fn restore(self) {
                $($name::set(self.$name);)*
            }
        }
    };
}

settings! {
    /// 0 for as many as there are.
    wanted_threads: u16 = 0;
    /// An `omp_sched_t`, with its monotonic bit moved to bit 7.
    schedule_kind: u8 = 1;
    schedule_chunk: u32 = 0;
    /// 0 in an implicit task, 1 in an explicit one, and 2 in a final one.
    task_kind: u8 = 0;
}
