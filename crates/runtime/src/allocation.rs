//! Moves memory between a device and its pools. The device is never called under the lock.

use std::sync::MutexGuard;

use outboard_device::{DeviceAddress, DeviceError, MemoryKind};

use crate::context::{Context, MEMORY_KINDS, Memory};
use crate::error::{Data, Error, Result};
use crate::pool::{Extent, Shortfall, Spare};
use crate::runtime::Runtime;

impl Runtime {
    /// Lets go of the lock to get what a pool lacks, and takes it again.
    #[cold]
    pub(crate) fn refill<'a>(
        &self,
        context: &'a Context,
        memory: MutexGuard<'a, Memory>,
        kind: MemoryKind,
        Shortfall(bytes): Shortfall,
        wanted: impl FnOnce(&Memory) -> (usize, Option<Data>),
    ) -> Result<MutexGuard<'a, Memory>> {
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
    #[inline]
    pub fn allocate(&self, context: &Context, kind: MemoryKind, bytes: usize) -> Result<DeviceAddress> {
        let mut memory = context.memory();
        loop {
            match memory.pools[kind as usize].take(bytes) {
                Ok(block) => {
                    let address = block.address;
                    memory.allocations.insert(address, (kind, block));
                    return Ok(address);
                }
                Err(shortfall) => {
                    memory = self.refill(context, memory, kind, shortfall, |_| (bytes, None))?
                }
            }
        }
    }
}

impl Context {
    /// Gives back what [`Runtime::allocate`] gave. False if this device has no such allocation.
    #[inline]
    pub fn free(&self, address: DeviceAddress) -> bool {
        let mut memory = self.memory();
        let Some((kind, block)) = memory.allocations.remove(&address) else { return false };
        memory.pools[kind as usize].give(block);
        self.unlock(memory, kind);
        true
    }

    /// Lets go of the lock after a pool was given blocks.
    #[inline]
    pub(crate) fn unlock(&self, mut memory: MutexGuard<Memory>, kind: MemoryKind) {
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
        for kind in MEMORY_KINDS {
            let mut memory = self.memory();
            memory.pools[kind as usize].trim();
            self.unlock(memory, kind);
        }
    }
}
