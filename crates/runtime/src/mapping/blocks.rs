//! Which entries use which of the pool's blocks.

use outboard_device::DeviceAddress;
use slab::Slab;

use crate::pool::{Block, Pool};

/// One use of a block. Packed, since every entry has one.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(Rust, packed)]
pub(super) struct Lease {
    /// Most blocks hold one small entry, at their start. Such a block needs no record, and `index` is
    /// that of the pool's slab. Otherwise it is the record's.
    is_sole: bool,
    index: u32,
}

struct Record {
    block: Block,
    users: u32,
}

#[derive(Default)]
pub(super) struct Blocks(Slab<Record>);

impl Blocks {
    /// Gives the lease of the `users` entries in a block, of which the first is at `first`.
    #[inline]
    pub fn lease(&mut self, block: Block, users: usize, first: DeviceAddress) -> Lease {
        match block.slab().filter(|_| users == 1 && first == block.address) {
            Some(slab) => Lease { is_sole: true, index: slab as u32 },
            None => {
                Lease { is_sole: false, index: self.0.insert(Record { block, users: users as u32 }) as u32 }
            }
        }
    }

    /// Gives a second lease on the block of the entry at `address`.
    pub fn share(&mut self, lease: &mut Lease, address: DeviceAddress) -> Lease {
        if lease.is_sole {
            *lease = self.lease(Block::in_slab(lease.index as usize, address), 2, address);
        } else {
            self.0[lease.index as usize].users += 1;
        }
        *lease
    }

    /// Ends a lease that the entry at `address` has or gave.
    #[inline]
    pub fn release(&mut self, lease: Lease, address: DeviceAddress, pool: &mut Pool) {
        let index = lease.index as usize;
        if lease.is_sole {
            return pool.give(Block::in_slab(index, address));
        }
        self.0[index].users -= 1;
        if self.0[index].users == 0 {
            pool.give(self.0.remove(index).block);
        }
    }
}
