//! `copyprivate`.
//!
//! No thread can reach another's stack, so a variable that is there goes through the heap. The compiler
//! tells nothing of it but how to assign it, so it gets as much room as a whole stack.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::allocators::required;
use super::barrier::sync_team;
use super::state::{self, shared};
use crate::{Opaque, allocation, export, platform};

/// Assigns each variable of the second list to its like in the first.
type Assign = unsafe extern "C" fn(to: *const Opaque, from: *const Opaque);

const MOST_STACK_BYTES: usize = 512 << 10;
/// Others wait for their turn, so that a large league cannot exhaust the heap.
const MOST_TEAMS: u32 = 8;

static TEAMS: AtomicU32 = AtomicU32::new(0);

/// A block of the heap: the room for variables, and then a list that every thread can follow.
#[derive(Clone, Copy)]
struct Relay {
    block: Opaque,
    room_bytes: usize,
}

shared!(RELAY: Relay;);

impl Relay {
    /// # Safety
    /// The list has `count` addresses.
    unsafe fn new(variables: *const Opaque, count: usize) -> Self {
        while TEAMS.fetch_update(Relaxed, Relaxed, |teams| (teams < MOST_TEAMS).then_some(teams + 1)).is_err()
        {
            platform::pause();
        }
        // SAFETY: passed on from the caller, and the block has room for what was counted.
        unsafe {
            let variables = core::slice::from_raw_parts(variables, count);
            let room_bytes =
                variables.iter().filter(|&&it| platform::is_on_stack(it)).count() * MOST_STACK_BYTES;
            let relay = Self { block: required(room_bytes + size_of_val(variables)), room_bytes };
            let mut room = relay.block;
            for (index, &variable) in variables.iter().enumerate() {
                let is_relayed = platform::is_on_stack(variable);
                relay.list().add(index).write(if is_relayed { room } else { variable });
                room = room.add(usize::from(is_relayed) * MOST_STACK_BYTES);
            }
            relay
        }
    }

    fn list(self) -> *mut Opaque {
        self.block.wrapping_add(self.room_bytes).cast()
    }

    fn release(self) {
        allocation::release(self.block);
        TEAMS.fetch_sub(1, Relaxed);
    }
}

export! {
    fn __kmpc_copyprivate(_: Opaque, thread: i32, list_bytes: usize, own: *const Opaque, assign: Assign, is_source: i32) {
        let (thread, is_source) = (state::thread_of(thread), is_source != 0);
        if thread.count == 1 {
            return;
        }
        if is_source {
            RELAY.set(Relay::new(own, list_bytes / size_of::<Opaque>()));
        }
        sync_team();
        let relay = RELAY.get();
        // A class's assignment may read what it replaces.
        let mut word = thread.number as usize;
        while word < relay.room_bytes / size_of::<u128>() {
            relay.block.cast::<u128>().add(word).write(0);
            word += thread.count as usize;
        }
        sync_team();
        if is_source && relay.room_bytes > 0 {
            assign(relay.list(), own);
        }
        sync_team();
        if !is_source {
            assign(own, relay.list());
        }
        sync_team();
        if is_source {
            relay.release();
        }
    }
}
