//! All that the back end holds on one GPU.

use std::collections::BTreeMap;
use std::ptr::null;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, OnceLock};

use super::HsaBackend;
use super::agent::Agent;
use super::api::*;
use super::executable::Executable;
use super::fault::Fault;
use super::queue::PacketQueue;
use super::session::Session;
use super::stream::Stream;
use crate::staging::{Lanes, Ranges};
use crate::{DeviceAddress, DeviceError, Result};

pub struct Gpu {
    pub driver: &'static Driver,
    pub agent: Agent,
    pub settings: HsaBackend,
    pub allocations: Ranges,
    pub executables: Mutex<BTreeMap<Handle, Arc<Executable>>>,
    pub lanes: Lanes<Stream>,
    /// How many threads are going to notice a fault.
    pub waiters: AtomicUsize,
    pub fault: OnceLock<Fault>,
    queues: Mutex<Vec<Arc<PacketQueue>>>,
}

/// What the runtime knows of an address.
pub struct Pointer {
    pub info: PointerInfo,
    /// The agents that can follow it.
    pub agents: Vec<Handle>,
}

impl Gpu {
    pub fn new(driver: &'static Driver, agent: Agent, settings: HsaBackend) -> Self {
        let (allocations, executables, lanes, waiters, fault, queues) = Default::default();
        Self { driver, agent, settings, allocations, executables, lanes, waiters, fault, queues }
    }

    /// Host memory is opened to every GPU.
    pub fn allocate(&self, pool: Handle, bytes: usize) -> Result<DeviceAddress> {
        let mut address = 0;
        // SAFETY: the call fills in the address.
        match unsafe { (self.driver.hsa_amd_memory_pool_allocate)(pool, bytes, 0, &mut address) } {
            // That is its word for more than the whole pool.
            HSA_STATUS_ERROR_INVALID_ALLOCATION => return Err(DeviceError::OutOfMemory),
            status => self.driver.check("hsa_amd_memory_pool_allocate", status)?,
        }
        if pool != self.agent.device_pool {
            let gpus: Vec<Handle> = Session::get().gpus.iter().map(|gpu| gpu.agent.handle).collect();
            // SAFETY: nothing has seen the memory.
            self.allow(&gpus, address).inspect_err(|_| unsafe { self.free(address) })?;
        }
        self.allocations.insert(address, bytes);
        Ok(address)
    }

    /// The agents replace those that were allowed before.
    pub fn allow(&self, agents: &[Handle], allocation: DeviceAddress) -> Result<()> {
        // SAFETY: the count is the list's, and the runtime checks the address.
        unsafe {
            call!(
                self.driver,
                hsa_amd_agents_allow_access(agents.len() as u32, agents.as_ptr(), null(), allocation)
            )
        }
    }

    /// A lost GPU keeps its memory, since nothing tells when it has stopped using it.
    ///
    /// # Safety
    /// The address is from `allocate`, and no work that can still complete uses the memory.
    pub unsafe fn free(&self, address: DeviceAddress) {
        self.allocations.remove(address);
        if !self.is_lost() {
            // SAFETY: passed on from the caller.
            unsafe { (self.driver.hsa_amd_memory_pool_free)(address) };
        }
    }

    pub fn pointer(&self, address: u64) -> Result<Pointer> {
        let mut info = PointerInfo { size: size_of::<PointerInfo>() as u32, ..PointerInfo::default() };
        let (mut count, mut list) = (0, std::ptr::null_mut());
        // SAFETY: the call fills in all three, and leaves the list that it allocates to the caller.
        unsafe {
            call!(
                self.driver,
                hsa_amd_pointer_info(address, &mut info, libc::malloc, &mut count, &mut list)
            )?;
            let agents = (0..count as usize).map(|index| *list.add(index)).collect();
            libc::free(list.cast());
            Ok(Pointer { info, agents })
        }
    }

    /// A GPU can schedule only a few queues at once, so beyond those, lanes share the least used.
    pub fn queue(&'static self) -> Result<Arc<PacketQueue>> {
        let mut queues = self.queues.lock().unwrap();
        if queues.len() < self.agent.queues && queues.iter().all(|queue| Arc::strong_count(queue) > 1) {
            match PacketQueue::new(self, HSA_QUEUE_TYPE_MULTI) {
                Ok(queue) => queues.push(Arc::new(queue)),
                // Other processes may have taken the GPU's last.
                Err(DeviceError::OutOfMemory) if !queues.is_empty() => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Arc::clone(
            queues.iter().min_by_key(|queue| Arc::strong_count(queue)).expect("there is one by now"),
        ))
    }

    pub fn running_kernels(&self) -> Vec<String> {
        self.executables
            .lock()
            .unwrap()
            .values()
            .flat_map(|executable| executable.running_kernels())
            .collect()
    }

    pub fn trim(&self) {
        self.lanes.trim();
        self.queues.lock().unwrap().retain(|queue| Arc::strong_count(queue) > 1);
    }

    /// Nothing may be in flight.
    pub fn tear_down(&self) {
        self.trim();
        let executables = std::mem::take(&mut *self.executables.lock().unwrap());
        drop(executables);
        // SAFETY: no work uses any memory.
        self.allocations.starts().into_iter().for_each(|address| unsafe { self.free(address) });
    }
}
