//! OpenMP's mapping rules, as pure logic: items go in, a batch of operations comes out.
//!
//! Nothing here calls a device or touches the program's memory. The caller holds the device's lock
//! for each step, and carries out the batch after letting go of it.
//!
//! Each construct decides about all its items in one step, so constructs have an order. While an
//! entry's bytes are still on their way, the entry names the milestone at which they will have
//! arrived, and a later construct waits for that before it goes on. Waits lead only to earlier
//! constructs, so they form no cycle.

mod address_map;
mod blocks;
mod enter;
mod exit;
mod loan;
mod place;
mod plan;
mod repeat;
mod table;
mod transfer;

/// Starts to fetch memory that is needed soon. In a large table each step would wait for its own miss.
#[inline(always)]
fn prefetch(address: usize) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: it is a hint, which faults on no address.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address as *const i8) }
}

pub use enter::Rules;
pub use loan::{Loans, Repayment};
pub use place::alignment;
pub use plan::{Found, Plan};
pub use table::{Lifetime, Table};
