//! Moves memory between a device and its pools. The device is never called under the lock.

use std::collections::hash_map::Entry;
use std::ops::Range;

use outboard_device::{DeviceAddress, DeviceError, MemoryKind};

use crate::context::{Context, MEMORY_KINDS, Memory};
use crate::error::{Data, Error, Result};
use crate::event::Event;
use crate::lock::Guard;
use crate::observe::is_observed;
use crate::pool::{Block, Extent, Shortfall, Spare, class_of};
use crate::runtime::Runtime;
use crate::stash::{Stash, Tag};
use crate::workspace::Workspace;

/// A block that belongs to no mapping.
pub(crate) struct Allocation {
    kind: MemoryKind,
    block: Block,
    bytes: usize,
    tag: Option<Tag>,
}

impl Runtime {
    /// Lets go of the lock to get what a pool lacks, and takes it again.
    #[cold]
    pub(crate) fn refill<'a>(
        &self,
        context: &'a Context,
        memory: Guard<'a, Memory>,
        kind: MemoryKind,
        Shortfall(bytes): Shortfall,
        wanted: impl FnOnce(&Memory) -> (usize, Option<Data>),
    ) -> Result<Guard<'a, Memory>> {
        drop(memory);
        let mut allocated = context.device.allocate(kind, bytes);
        if allocated == Err(DeviceError::OutOfMemory) {
            // Devices can share one memory, as the CPU devices do.
            self.started().for_each(Context::trim);
            allocated = context.device.allocate(kind, bytes);
        }
        let mut memory = context.memory();
        match allocated {
            Ok(address) => memory.pools[kind as usize].supply(Extent { address, bytes }),
            Err(DeviceError::OutOfMemory) => {
                let (bytes, item) = wanted(&memory);
                return Err(Box::new(Error::OutOfMemory { bytes, item }));
            }
            Err(error) => return Err(error.into()),
        }
        Ok(memory)
    }

    /// Allocates memory that belongs to no mapping.
    pub fn allocate(&self, context: &Context, kind: MemoryKind, bytes: usize) -> Result<DeviceAddress> {
        self.allocate_tagged(context, kind, bytes, None)
    }

    /// As [`Runtime::allocate`], for the program, whose same thread will probably free it.
    #[inline]
    pub fn allocate_near(
        &self,
        context: &Context,
        workspace: &mut Workspace,
        mut kind: MemoryKind,
        bytes: usize,
    ) -> Result<DeviceAddress> {
        // Under unified shared memory the host may follow what `omp_target_alloc` gives.
        if kind == MemoryKind::Device && context.gpu.is_some() && self.rules().unified_memory {
            kind = MemoryKind::Shared;
        }
        if kind != MemoryKind::Device || is_observed() {
            let address = self.allocate(context, kind, bytes)?;
            self.announce(context, move || Event::Allocated { kind, address, bytes });
            return Ok(address);
        }
        let stash = &mut workspace.views.of(context).stash;
        stash.take(bytes).map_or_else(|| self.allocate_tagged(context, kind, bytes, Some(stash)), Ok)
    }

    /// Gives back the program's allocation. False if this device has no such one.
    #[inline]
    pub fn free_near(&self, context: &Context, workspace: &mut Workspace, address: DeviceAddress) -> bool {
        self.announce(context, move || {
            let bytes = context.memory().allocations.get(&address).map(|allocation| allocation.bytes);
            Event::Freeing { address, bytes }
        });
        workspace.views.of(context).stash.give(address) || context.free(address)
    }

    #[inline(never)]
    fn allocate_tagged(
        &self,
        context: &Context,
        kind: MemoryKind,
        bytes: usize,
        stash: Option<&mut Stash>,
    ) -> Result<DeviceAddress> {
        let mut memory = context.memory();
        loop {
            match memory.pools[kind as usize].take(bytes) {
                Ok(block) => {
                    let address = block.address;
                    let tag = stash.and_then(|stash| stash.remember(address, bytes));
                    memory.allocations.insert(address, Allocation { kind, block, bytes, tag });
                    return Ok(address);
                }
                Err(shortfall) => {
                    memory = self.refill(context, memory, kind, shortfall, |_| (bytes, None))?
                }
            }
        }
    }
}

impl Memory {
    /// Gives the pools the allocations that threads have stashed, or with `all`, every one.
    pub fn reclaim(&mut self, all: bool) {
        let goes = |&address: &DeviceAddress, allocation: &mut Allocation| match allocation.tag {
            Some(tag) => tag.reclaim(address) || (all && tag.revoke(address)),
            None => all,
        };
        for (_, Allocation { kind, block, .. }) in self.allocations.extract_if(goes) {
            self.pools[kind as usize].give(block);
        }
    }
}

impl Context {
    /// The blocks in use that belong to no mapping, the runtime's own among them. One that a thread has
    /// reused may be longer than it asked for.
    pub fn allocations(&self) -> Vec<(MemoryKind, Range<DeviceAddress>)> {
        let mut memory = self.memory();
        memory.reclaim(false);
        let range = |(&address, allocation): (&DeviceAddress, &Allocation)| {
            let bytes = allocation.tag.map_or(allocation.bytes, |_| class_of(allocation.bytes).1);
            (allocation.kind, address..address + bytes as u64)
        };
        let found = memory.allocations.iter().map(range).collect();
        self.unlock(memory, MemoryKind::Device);
        found
    }

    #[inline(never)]
    pub(crate) fn free(&self, address: DeviceAddress) -> bool {
        let mut memory = self.memory();
        let Entry::Occupied(found) = memory.allocations.entry(address) else { return false };
        if found.get().tag.is_some_and(|tag| !tag.revoke(address)) {
            return false;
        }
        let Allocation { kind, block, .. } = found.remove();
        memory.pools[kind as usize].give(block);
        self.unlock(memory, kind);
        true
    }

    /// Lets go of the lock after a pool was given blocks.
    #[inline]
    pub(crate) fn unlock(&self, mut memory: Guard<Memory>, kind: MemoryKind) {
        if let Some(spare) = memory.pools[kind as usize].take_spare() {
            drop(memory);
            self.hand_back(spare, kind);
        }
    }

    #[cold]
    fn hand_back(&self, spare: Spare, kind: MemoryKind) {
        for Extent { address, bytes } in spare.to_free {
            // SAFETY: a pool spares only whole extents that nothing uses.
            unsafe { self.device.free(kind, address, bytes) };
        }
        for extent in spare.to_discard {
            // SAFETY: as above.
            unsafe { self.device.discard(kind, extent.address, extent.bytes) };
            let mut memory = self.memory();
            memory.pools[kind as usize].keep(extent);
            self.unlock(memory, kind);
        }
    }

    /// Gives the device back all memory that nothing uses.
    pub(crate) fn trim(&self) {
        self.device.trim();
        self.memory().reclaim(false);
        for kind in MEMORY_KINDS {
            let mut memory = self.memory();
            memory.pools[kind as usize].trim();
            self.unlock(memory, kind);
        }
    }
}
