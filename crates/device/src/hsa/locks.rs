//! Host memory that is locked for GPUs. They see it at an address of its own.
//!
//! The runtime names a lock only by its first byte, so no two of ours overlap. Copies share them instead.

use std::ops::Range;
use std::sync::Mutex;

use super::api::*;
use super::gpu::Gpu;
use super::session::Session;
use crate::{DeviceError, Result};

/// From this size, locking the program's memory for one copy takes fewer calls than staging it.
const WORTH_LOCKING: u64 = 1 << 20;

struct Lock {
    host: Range<u64>,
    alias: u64,
    agents: Vec<Handle>,
    holders: usize,
}

#[derive(Default)]
pub struct Locks(Mutex<Vec<Lock>>);

/// A host range as a GPU sees it.
pub struct Alias {
    pub address: u64,
    /// Whether [`Locks::release`] is due.
    pub is_held: bool,
}

impl Lock {
    fn new(driver: &Driver, host: Range<u64>, agents: Vec<Handle>) -> Result<Self> {
        let (bytes, mut alias) = ((host.end - host.start) as usize, 0);
        // SAFETY: the runtime checks the range, and fills in the alias.
        unsafe {
            call!(
                driver,
                hsa_amd_memory_lock(host.start, bytes, agents.as_ptr(), agents.len() as i32, &mut alias)
            )?
        };
        Ok(Self { host, alias, agents, holders: 1 })
    }

    fn overlaps(&self, host: &Range<u64>) -> bool {
        self.host.start < host.end && host.start < self.host.end
    }

    fn undo(&self, driver: &Driver) -> Result<()> {
        // SAFETY: the range is locked, and no copy holds it.
        unsafe { call!(driver, hsa_amd_memory_unlock(self.host.start)) }
    }
}

fn covers(outer: &Range<u64>, inner: &Range<u64>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

impl Locks {
    /// Finds or makes a way for a GPU to copy the range directly. Without one, it is staged.
    pub fn acquire(&self, gpu: &Gpu, host: Range<u64>) -> Option<Alias> {
        if gpu.allocations.containing(host.start).is_some_and(|allocation| covers(&allocation, &host)) {
            return Some(Alias { address: host.start, is_held: false });
        }
        let (mut locks, agent) = (self.0.lock().unwrap(), gpu.agent.handle);
        if let Some(lock) = locks.iter_mut().find(|lock| lock.overlaps(&host)) {
            return (covers(&lock.host, &host) && lock.agents.contains(&agent)).then(|| {
                lock.holders += 1;
                Alias { address: lock.alias + (host.start - lock.host.start), is_held: true }
            });
        }
        let found = gpu.pointer(host.start).ok()?;
        let PointerInfo { kind, host_base, agent_base, bytes, .. } = found.info;
        match kind {
            // Another library has pinned it.
            HSA_EXT_POINTER_TYPE_HSA | HSA_EXT_POINTER_TYPE_LOCKED => (found.agents.contains(&agent)
                && covers(&(host_base..host_base + bytes), &host))
            .then(|| Alias { address: agent_base + (host.start - host_base), is_held: false }),
            HSA_EXT_POINTER_TYPE_UNKNOWN if host.end - host.start >= WORTH_LOCKING => {
                // It fails for read-only pages, or past the system's limit.
                let lock = Lock::new(gpu.driver, host, vec![agent]).ok()?;
                Some(Alias { address: locks.push_mut(lock).alias, is_held: true })
            }
            _ => None,
        }
    }

    /// Locks a range for every GPU, until it is released.
    pub fn pin(&self, session: &Session, host: Range<u64>) -> Result<()> {
        let mut locks = self.0.lock().unwrap();
        match locks.iter_mut().find(|lock| lock.overlaps(&host)) {
            Some(lock) if covers(&lock.host, &host) => lock.holders += 1,
            Some(_) => return Err(DeviceError::Failed("part of the range is locked already".into())),
            None => {
                let agents = session.gpus.iter().map(|gpu| gpu.agent.handle).collect();
                locks.push(Lock::new(session.driver, host, agents)?);
            }
        }
        Ok(())
    }

    /// Ends one hold on the lock that has this address in it.
    pub fn release(&self, driver: &Driver, address: u64) -> Result<()> {
        let mut locks = self.0.lock().unwrap();
        let index = locks.iter().position(|lock| lock.host.contains(&address));
        let index = index.ok_or_else(|| DeviceError::Failed("the memory is not locked".into()))?;
        locks[index].holders -= 1;
        if locks[index].holders == 0 { locks.swap_remove(index).undo(driver) } else { Ok(()) }
    }

    pub fn release_all(&self, driver: &Driver) {
        self.0.lock().unwrap().drain(..).for_each(|lock| drop(lock.undo(driver)));
    }
}
