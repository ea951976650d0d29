//! Copies and fills of boxes of bytes. A linear one is a box of a single row.

use std::sync::Arc;

use super::{AddressSpace, Allocation};
use crate::Fault;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    /// Bytes in a row.
    pub width: u64,
    pub rows: u64,
    pub layers: u64,
}

impl Extent {
    pub fn linear(bytes: u64) -> Self {
        Self { width: bytes, rows: 1, layers: 1 }
    }

    pub fn is_empty(self) -> bool {
        self.width == 0 || self.rows == 0 || self.layers == 0
    }

    /// Bytes from the first to the last, or the largest number if that overflows.
    fn span(self, pitch: Pitch) -> u64 {
        if self.is_empty() {
            return 0;
        }
        let last_layer = (self.layers - 1).saturating_mul(pitch.layer);
        last_layer.saturating_add((self.rows - 1).saturating_mul(pitch.row)).saturating_add(self.width)
    }
}

/// Bytes from one row, and one layer, to the next.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pitch {
    pub row: u64,
    pub layer: u64,
}

enum Holder {
    Allocation(Arc<Allocation>),
    Snapshot(#[allow(dead_code, reason = "it keeps the bytes alive")] Vec<u8>),
    Caller,
}

/// One side of a copy.
pub struct Region {
    host_address: u64,
    extent: Extent,
    pitch: Pitch,
    holder: Holder,
}

impl Region {
    /// A box within one live allocation.
    pub fn allocated(
        space: &AddressSpace,
        address: u64,
        extent: Extent,
        pitch: Pitch,
    ) -> Result<Self, Fault> {
        let allocation = space.find_range(address, extent.span(pitch))?;
        let host_address = allocation.host_address(address);
        Ok(Self { host_address, extent, pitch, holder: Holder::Allocation(allocation) })
    }

    /// A box in ordinary host memory.
    ///
    /// # Safety
    /// Its rows must be valid for each use that is made of the value.
    pub unsafe fn pageable(address: u64, extent: Extent, pitch: Pitch) -> Self {
        Self { host_address: address, extent, pitch, holder: Holder::Caller }
    }

    /// `None` for ordinary host memory.
    pub fn allocation(&self) -> Option<&Allocation> {
        match &self.holder {
            Holder::Allocation(allocation) => Some(allocation),
            _ => None,
        }
    }

    /// A private copy of what the region holds now.
    pub fn snapshot(&self) -> Result<Self, Fault> {
        let Extent { width, rows, layers } = self.extent;
        let mut bytes = Vec::with_capacity((width * rows * layers) as usize);
        let host_address = bytes.as_mut_ptr() as u64;
        let pitch = Pitch { row: width, layer: width * rows };
        let copy = Self { host_address, extent: self.extent, pitch, holder: Holder::Snapshot(bytes) };
        copy.copy_from(self).map(|()| copy)
    }

    pub fn copy_from(&self, source: &Self) -> Result<(), Fault> {
        assert_eq!(self.extent, source.extent);
        for (to, from) in self.rows()?.zip(source.rows()?) {
            // SAFETY: each row was checked against its allocation, or vouched for in `pageable`.
            unsafe { to.copy_from(from, self.extent.width as usize) };
        }
        Ok(())
    }

    /// Repeats `pattern` along each row, whose width must be a multiple of its length.
    pub fn fill(&self, pattern: &[u8]) -> Result<(), Fault> {
        let width = self.extent.width as usize;
        let run = pattern.repeat((width / pattern.len()).clamp(1, 4096));
        for row in self.rows()? {
            for at in (0..width).step_by(run.len()) {
                // SAFETY: the row is valid as in `copy_from`, and the count stops at its end.
                unsafe { row.add(at).copy_from_nonoverlapping(run.as_ptr(), run.len().min(width - at)) };
            }
        }
        Ok(())
    }

    fn rows(&self) -> Result<impl Iterator<Item = *mut u8>, Fault> {
        if let Some(freed) = self.allocation().filter(|allocation| !allocation.is_live()) {
            let message = format!("{freed} was freed while a copy or fill still needed it");
            return Err(Fault::illegal_address(freed.start, message));
        }
        let Self { host_address, extent, pitch, .. } = *self;
        let rows = if extent.is_empty() { 0 } else { extent.rows };
        Ok((0..extent.layers).flat_map(move |layer| {
            (0..rows).map(move |row| (host_address + layer * pitch.layer + row * pitch.row) as *mut u8)
        }))
    }
}
