//! One address space for all devices and the host memory that they can reach.
//!
//! Device addresses lie in a range that is reserved without access, so the host faults if it follows
//! one. Their bytes live elsewhere. Addresses are handed out in a ring with gaps between them, so an
//! overrun or a use after free hits nothing and is reported.

mod allocation;
mod reach;
mod transfer;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, RwLock};

pub use allocation::{Allocation, Kind, Owner};
pub(crate) use allocation::{POISON, Word};
pub(crate) use reach::Reach;
pub use reach::Rights;
pub use transfer::{Extent, Pitch, Region};

use crate::Fault;
use allocation::{ALIGNMENT, Backing};

const RESERVED_BYTES: u64 = 1 << 40;

/// A limit on the bytes that some allocations may take together.
#[derive(Debug)]
pub struct Budget {
    limit: u64,
    used: AtomicU64,
}

impl Budget {
    pub fn new(limit: u64) -> Arc<Self> {
        Arc::new(Self { limit, used: AtomicU64::new(0) })
    }

    pub fn limit(&self) -> u64 {
        self.limit
    }

    pub fn available(&self) -> u64 {
        self.limit - self.used.load(Relaxed)
    }

    fn charge(self: &Arc<Self>, bytes: u64) -> Option<Charge> {
        let add = |used: u64| used.checked_add(bytes).filter(|&total| total <= self.limit);
        self.used.fetch_update(Relaxed, Relaxed, add).ok()?;
        Some(Charge { budget: self.clone(), bytes })
    }
}

/// Gives its bytes back to the budget when dropped.
struct Charge {
    budget: Arc<Budget>,
    bytes: u64,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.bytes, Relaxed);
    }
}

/// What to allocate.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub kind: Kind,
    pub owner: Owner,
    pub len: u64,
    /// An alignment beyond the usual 256 bytes; otherwise 1.
    pub align: u64,
    pub budget: &'a Arc<Budget>,
}

#[derive(Default)]
struct Table {
    live: BTreeMap<u64, (Arc<Allocation>, Option<Charge>)>,
    /// Where the search for a device address starts, relative to the reserved range.
    cursor: u64,
    serial: u64,
}

impl Table {
    fn overlapping(&self, start: u64, len: u64) -> Option<&Arc<Allocation>> {
        let (_, (last, _)) = self.live.range(..start.saturating_add(len)).next_back()?;
        (last.end() > start).then_some(last)
    }

    fn free_device_address(&mut self, base: u64, len: u64, align: u64) -> Option<u64> {
        for from in [self.cursor, 0] {
            let mut after = base + from;
            loop {
                let start = (after + ALIGNMENT).checked_next_multiple_of(align.max(ALIGNMENT))?;
                if start.checked_add(len)? >= base + RESERVED_BYTES {
                    break;
                }
                let Some(obstacle) = self.overlapping(start, len + ALIGNMENT) else {
                    self.cursor = start + len - base;
                    return Some(start);
                };
                after = obstacle.end();
            }
        }
        None
    }

    fn insert(&mut self, mut allocation: Allocation, charge: Option<Charge>) -> Arc<Allocation> {
        self.serial += 1;
        allocation.serial = self.serial;
        let allocation = Arc::new(allocation);
        self.live.insert(allocation.start, (allocation.clone(), charge));
        allocation
    }
}

pub struct AddressSpace {
    reserved: u64,
    table: RwLock<Table>,
}

impl AddressSpace {
    pub fn new() -> std::io::Result<Arc<Self>> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a new anonymous mapping at an address of the kernel's choice disturbs nothing.
        let reserved = unsafe {
            libc::mmap(std::ptr::null_mut(), RESERVED_BYTES as usize, libc::PROT_NONE, flags, -1, 0)
        };
        if reserved == libc::MAP_FAILED {
            return Err(std::io::Error::last_os_error());
        }
        Ok(Arc::new(Self { reserved: reserved as u64, table: RwLock::default() }))
    }

    /// New memory that holds junk, or `None` if the budget or the host has no room.
    pub fn allocate(&self, request: Request) -> Option<Arc<Allocation>> {
        let Request { kind, owner, align, .. } = request;
        let len = request.len.max(1);
        let charge = request.budget.charge(len)?;
        let backing = Backing::allocate(len)?;
        let mut table = self.table.write().unwrap();
        let start = match kind.is_host_visible() {
            true => backing.address(),
            false => table.free_device_address(self.reserved, len, align)?,
        };
        Some(table.insert(Allocation::new(start, len, kind, owner, backing), Some(charge)))
    }

    /// As `allocate`, at an address that the caller has reserved. Gives `None` if something is there.
    pub fn allocate_at(&self, start: u64, request: Request) -> Option<Arc<Allocation>> {
        let charge = request.budget.charge(request.len)?;
        let backing = Backing::allocate(request.len)?;
        let mut table = self.table.write().unwrap();
        let allocation = Allocation::new(start, request.len, request.kind, request.owner, backing);
        table.overlapping(start, request.len).is_none().then(|| table.insert(allocation, Some(charge)))
    }

    /// Lets devices reach the caller's memory. Gives `None` if part of it is known already.
    ///
    /// # Safety
    /// The range must stay valid, and writable unless `read_only`, for as long as work uses it.
    pub unsafe fn register(
        &self,
        start: u64,
        len: u64,
        owner: Owner,
        read_only: bool,
    ) -> Option<Arc<Allocation>> {
        let mut table = self.table.write().unwrap();
        if table.overlapping(start, len).is_some() {
            return None;
        }
        let kind = Kind::Registered { read_only };
        Some(table.insert(Allocation::new(start, len, kind, owner, Backing::borrowed(start)), None))
    }

    /// Lets devices reach the caller's memory at other addresses, which the host cannot follow.
    ///
    /// # Safety
    /// As for [`Self::register`].
    pub unsafe fn alias(&self, host: u64, len: u64, owner: Owner) -> Option<Arc<Allocation>> {
        let (mut table, offset) = (self.table.write().unwrap(), host % ALIGNMENT);
        let start = table.free_device_address(self.reserved, len.checked_add(offset)?, 1)? + offset;
        let kind = Kind::Registered { read_only: false };
        Some(table.insert(Allocation::new(start, len, kind, owner, Backing::borrowed(host)), None))
    }

    /// Ends an allocation. Work that still uses it will fault.
    pub fn free(&self, allocation: &Allocation) {
        let mut table = self.table.write().unwrap();
        if allocation.retire() {
            table.live.remove(&allocation.start);
        }
    }

    /// The live allocation that holds `address`.
    pub fn find(&self, address: u64) -> Option<Arc<Allocation>> {
        self.table.read().unwrap().overlapping(address, 1).cloned()
    }

    pub fn allocations(&self) -> Vec<Arc<Allocation>> {
        self.table.read().unwrap().live.values().map(|(allocation, _)| allocation.clone()).collect()
    }

    /// Whether `address` is of the sort that only devices can follow, allocated or not.
    pub fn is_device_address(&self, address: u64) -> bool {
        address.wrapping_sub(self.reserved) < RESERVED_BYTES
    }

    /// The live allocation that holds the whole range.
    pub fn find_range(&self, address: u64, len: u64) -> Result<Arc<Allocation>, Fault> {
        let problem = match self.find(address) {
            Some(allocation) if allocation.holds(address, len) => return Ok(allocation),
            Some(allocation) => format!("run past the end of {allocation}"),
            None if !self.is_device_address(address) => "are not in memory that a device can reach".into(),
            None => match self.find(address - address % ALIGNMENT).or_else(|| self.find(address - 1)) {
                Some(allocation) => format!("lie beyond the end of {allocation}"),
                None => "are in device memory that is freed or was never allocated".into(),
            },
        };
        Err(Fault::illegal_address(address, format!("{len} bytes at {address:#x} {problem}")))
    }
}

impl Drop for AddressSpace {
    fn drop(&mut self) {
        // SAFETY: this is the mapping made in `new`, and nothing can have accessed it.
        unsafe { libc::munmap(self.reserved as *mut _, RESERVED_BYTES as usize) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn device(len: u64, budget: &Arc<Budget>) -> Request<'_> {
        Request { kind: Kind::Device, owner: Owner(1), len, align: 1, budget }
    }

    #[test]
    fn a_budget_limits_live_bytes() {
        let (space, budget) = (AddressSpace::new().unwrap(), Budget::new(1000));
        let first = space.allocate(device(600, &budget)).unwrap();
        assert!(space.allocate(device(600, &budget)).is_none());
        space.free(&first);
        assert_eq!(budget.available(), 1000);
    }

    #[test]
    fn overruns_and_freed_addresses_belong_to_nothing() {
        let (space, budget) = (AddressSpace::new().unwrap(), Budget::new(1000));
        let first = space.allocate(device(256, &budget)).unwrap();
        let second = space.allocate(device(256, &budget)).unwrap();
        assert!(space.find_range(first.start, 256).is_ok());
        assert!(space.find_range(first.start + 1, 256).is_err());
        assert!(space.find(first.end()).is_none());
        space.free(&second);
        space.allocate(device(256, &budget)).unwrap();
        assert!(space.find(second.start).is_none());
    }

    #[test]
    fn the_ring_of_addresses_steps_over_live_allocations() {
        let (space, budget) = (AddressSpace::new().unwrap(), Budget::new(4096));
        let first = space.allocate(device(1024, &budget)).unwrap();
        space.table.write().unwrap().cursor = RESERVED_BYTES - 512;
        let second = space.allocate(device(1024, &budget)).unwrap();
        assert_eq!(second.start, first.end() + ALIGNMENT);
    }
}
