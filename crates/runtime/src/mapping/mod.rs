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
mod enter;
mod exit;
mod loan;
#[cfg(test)]
mod model;
mod place;
mod plan;
mod table;
mod transfer;

pub use enter::Rules;
pub use loan::{Loans, Repayment};
pub use place::{alignment, alignment_offset};
pub use plan::{Found, Plan};
pub use table::{Lifetime, Table};
