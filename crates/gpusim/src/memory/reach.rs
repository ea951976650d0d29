//! Global memory as one running kernel sees it.

use std::sync::Arc;

use super::{AddressSpace, Allocation, Kind, Owner, Word};
use crate::Fault;

const RECENT_ALLOCATIONS: usize = 16;
/// Addresses outside this range cannot be ordinary host memory.
const HOST_ADDRESSES: std::ops::Range<u64> = 1 << 16..1 << 47;

/// What a kernel may access, besides pinned, managed and registered memory.
#[derive(Clone)]
pub struct Rights {
    owner: Owner,
    peers: Vec<Owner>,
    any_host_memory: bool,
}

impl Rights {
    pub fn new(owner: Owner, peers: Vec<Owner>) -> Self {
        Self { owner, peers, any_host_memory: false }
    }

    /// Adds all of the host's memory, as on a system whose GPU shares the host's page tables.
    ///
    /// # Safety
    /// The kernel is then trusted like host code: its host addresses are not checked.
    pub unsafe fn with_any_host_memory(self) -> Self {
        Self { any_host_memory: true, ..self }
    }

    pub fn owner(&self) -> Owner {
        self.owner
    }

    pub fn allow(&self, allocation: &Allocation) -> bool {
        let is_open = || allocation.kind.is_host_visible() || self.peers.contains(&allocation.owner);
        allocation.owner == self.owner
            || allocation.guests().map_or_else(is_open, |guests| guests.contains(&self.owner))
    }
}

pub(crate) struct Reach {
    pub space: Arc<AddressSpace>,
    pub rights: Rights,
    /// Spares most accesses the table's lock. The latest is first.
    recent: Vec<Arc<Allocation>>,
}

impl Reach {
    pub fn new(space: Arc<AddressSpace>, rights: Rights) -> Self {
        Self { space, rights, recent: Vec::new() }
    }

    /// The cell of `size` bytes (1, 2, 4 or 8) at `address`, which is a multiple of `size`.
    #[inline]
    pub fn word(&mut self, address: u64, size: u64, write: bool) -> Result<Word<'_>, Fault> {
        assert!(address & (size - 1) == 0);
        let holds = |allocation: &Arc<Allocation>| allocation.holds(address, size) && allocation.is_live();
        let host_address = match self.recent.iter().find(|allocation| holds(allocation)) {
            Some(allocation) => Self::locate(allocation, address, write)?,
            None => self.look_up(address, size, write)?,
        };
        // SAFETY: `recent` keeps the bytes alive while `self` is borrowed, and a backing is aligned like
        // its addresses. For other host memory, `with_any_host_memory` took the responsibility.
        Ok(unsafe { Word::new(host_address, size) })
    }

    #[inline]
    fn locate(allocation: &Allocation, address: u64, write: bool) -> Result<u64, Fault> {
        let read_only = matches!(
            allocation.kind,
            Kind::Variable { constant: true } | Kind::Registered { read_only: true }
        );
        if write && read_only {
            return Err(Fault::illegal_address(address, format!("{allocation} is read-only")));
        }
        Ok(allocation.host_address(address))
    }

    fn look_up(&mut self, address: u64, size: u64, write: bool) -> Result<u64, Fault> {
        let on_host = HOST_ADDRESSES.contains(&address) && !self.space.is_device_address(address);
        if on_host && self.rights.any_host_memory {
            return Ok(address);
        }
        let allocation = self.space.find_range(address, size)?;
        if !self.rights.allow(&allocation) {
            let message = match allocation.guests() {
                Some(_) => format!("this device has not been given access to {allocation}"),
                None => format!("{allocation} is on another device, and peer access is off"),
            };
            return Err(Fault::illegal_address(address, message));
        }
        self.recent.truncate(RECENT_ALLOCATIONS - 1);
        self.recent.insert(0, allocation);
        Self::locate(&self.recent[0], address, write)
    }
}
