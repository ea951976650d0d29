//! Device memory at a chosen address, through the driver's virtual memory calls.

use std::ops::Range;

use super::api::*;
use super::gpu::Gpu;
use crate::{DeviceAddress, DeviceError, Result};

impl Gpu {
    pub fn allocate_at(&self, range: Range<DeviceAddress>) -> Result<bool> {
        let (bytes, mut reserved) = ((range.end - range.start) as usize, 0);
        self.within(|driver| {
            // SAFETY: the first call fills in the address of a range that only the others use.
            unsafe {
                if (driver.cuMemAddressReserve)(&mut reserved, bytes, 0, range.start, 0) != CUDA_SUCCESS {
                    return Ok(false);
                }
                // The address is only a hint to the driver.
                let mapped = (reserved == range.start).then(|| self.back(reserved, bytes));
                if mapped == Some(Ok(())) {
                    self.allocations.insert(reserved, bytes);
                    return Ok(true);
                }
                (driver.cuMemAddressFree)(reserved, bytes);
                if mapped == Some(Err(DeviceError::OutOfMemory)) {
                    Err(DeviceError::OutOfMemory)
                } else {
                    Ok(false)
                }
            }
        })
    }

    /// # Safety
    /// The range is reserved and has no memory yet, and the context is current.
    unsafe fn back(&self, address: DeviceAddress, bytes: usize) -> Result<()> {
        let location = Location { kind: CU_MEM_LOCATION_TYPE_DEVICE, id: self.ordinal };
        let properties =
            AllocationProperties { kind: CU_MEM_ALLOCATION_TYPE_PINNED, location, ..Default::default() };
        let access = Access { location, flags: CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
        let (driver, mut memory) = (self.driver, 0);
        // SAFETY: passed on from the caller. The mapping keeps the memory once its handle is released.
        unsafe {
            call!(driver, cuMemCreate(&mut memory, bytes, &properties, 0))?;
            let mapped = call!(driver, cuMemMap(address, bytes, 0, memory, 0));
            (driver.cuMemRelease)(memory);
            mapped?;
            call!(driver, cuMemSetAccess(address, bytes, &access, 1))
                .inspect_err(|_| _ = (driver.cuMemUnmap)(address, bytes))
        }
    }

    /// # Safety
    /// The range is that of one `allocate_at`, and no work uses it.
    pub unsafe fn free_at(&self, range: Range<DeviceAddress>) {
        let bytes = (range.end - range.start) as usize;
        self.allocations.remove(range.start);
        // SAFETY: passed on from the caller.
        self.release(move |driver| unsafe {
            call!(driver, cuMemUnmap(range.start, bytes))?;
            call!(driver, cuMemAddressFree(range.start, bytes))
        });
    }
}
