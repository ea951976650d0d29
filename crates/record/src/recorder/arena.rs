//! Puts a device's memory at addresses that no allocator would choose, so that a replay finds them free.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use outboard_device::cpu::stagger;
use outboard_device::{ALLOCATION_ALIGNMENT, Device, DeviceAddress, DeviceError, GRANULE, Result};

/// Far from heaps, libraries and sanitisers' shadows, and unlike any number that programs tend to hold.
const START: u64 = 0x3a5c_9000_0000;
const SPAN: u64 = 1 << 44;

static TAKEN: AtomicU64 = AtomicU64::new(0);

struct Chunk {
    end: DeviceAddress,
    users: usize,
}

#[derive(Default)]
struct Chunks {
    by_start: BTreeMap<DeviceAddress, Chunk>,
    /// The granule that small allocations are cut from, and how much of it they have taken.
    shared: Option<(DeviceAddress, u64)>,
}

#[derive(Default)]
pub struct Arena(Mutex<Chunks>);

impl Chunks {
    fn add(&mut self, device: &dyn Device, bytes: u64) -> Result<Option<DeviceAddress>> {
        let bytes = bytes.next_multiple_of(GRANULE);
        let start = START + TAKEN.fetch_add(bytes, Relaxed) % SPAN;
        let is_placed = device.allocate_at(start..start + bytes)?;
        Ok(is_placed
            .then_some(start)
            .inspect(|_| _ = self.by_start.insert(start, Chunk { end: start + bytes, users: 1 })))
    }

    /// # Safety
    /// The user that ends no longer uses the chunk.
    unsafe fn leave(&mut self, device: &dyn Device, address: DeviceAddress) -> bool {
        let found = self.by_start.range_mut(..=address).next_back();
        let Some((&start, chunk)) = found.filter(|(_, chunk)| address < chunk.end) else { return false };
        chunk.users -= 1;
        match &mut self.shared {
            // Being the shared granule counts as one use.
            Some((shared, taken)) if *shared == start && chunk.users == 1 => *taken = 0,
            _ if chunk.users == 0 => {
                // SAFETY: the chunk is one `allocate_at`, and its last user has left.
                unsafe { device.free_at(start..chunk.end) };
                self.by_start.remove(&start);
            }
            _ => {}
        }
        true
    }
}

impl Arena {
    /// `None` if the device has no memory at such addresses.
    pub fn allocate(&self, device: &dyn Device, bytes: usize) -> Result<Option<DeviceAddress>> {
        if bytes as u64 > SPAN {
            return Err(DeviceError::OutOfMemory);
        }
        let (mut chunks, bytes) =
            (self.0.lock().unwrap(), bytes.max(1).next_multiple_of(ALLOCATION_ALIGNMENT) as u64);
        if bytes >= GRANULE / 2 {
            let offset = if device.info().gpu.is_none() { stagger() as u64 } else { 0 };
            return Ok(chunks.add(device, offset + bytes)?.map(|start| start + offset));
        }
        let (start, taken) = match chunks.shared.filter(|(_, taken)| taken + bytes <= GRANULE) {
            Some(shared) => shared,
            None => {
                let Some(start) = chunks.add(device, GRANULE)? else { return Ok(None) };
                // SAFETY: the full granule's other users keep it.
                chunks.shared.take().map(|(full, _)| unsafe { chunks.leave(device, full) });
                (start, 0)
            }
        };
        chunks.shared = Some((start, taken + bytes));
        chunks.by_start.entry(start).and_modify(|chunk| chunk.users += 1);
        Ok(Some(start + taken))
    }

    /// False if the address is not one of the arena's.
    ///
    /// # Safety
    /// The address is that of an allocation that nothing uses.
    pub unsafe fn free(&self, device: &dyn Device, address: DeviceAddress) -> bool {
        // SAFETY: passed on from the caller.
        unsafe { self.0.lock().unwrap().leave(device, address) }
    }
}
