//! A numbered device, with everything that the runtime keeps about it.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use foldhash::HashMap;
use outboard_device::{Batch, Device, DeviceAddress, DeviceError, DeviceInfo, GpuInfo, MemoryKind};

use crate::allocation::Allocation;
use crate::error::Result;
use crate::event::Mapping;
use crate::inspect::Slot;
use crate::lock::{Guard, Lock};
use crate::mapping::Table;
use crate::modules::Modules;
use crate::pool::{Pool, PoolLimits};
use crate::settings::Settings;

/// By default a device keeps at most this share of its memory idle.
const IDLE_SHARE: u64 = 16;

pub(crate) const MEMORY_KINDS: [MemoryKind; 3] = [MemoryKind::Device, MemoryKind::Host, MemoryKind::Shared];

/// Aligned so that taking its lock does not disturb threads that only read the context.
#[repr(align(64))]
pub(crate) struct Memory {
    pub table: Table,
    /// Indexed by [`MemoryKind`].
    pub pools: [Pool; 3],
    /// Blocks that belong to no mapping.
    pub allocations: HashMap<DeviceAddress, Allocation>,
}

impl Memory {
    #[inline]
    pub fn table_and_pool(&mut self) -> (&mut Table, &mut Pool) {
        (&mut self.table, &mut self.pools[MemoryKind::Device as usize])
    }
}

pub struct Context {
    number: usize,
    pub(crate) device: Slot,
    pub(crate) gpu: Option<GpuInfo>,
    /// The registry's epoch for which all images are loaded.
    pub(crate) loaded_epoch: AtomicU64,
    /// Moves when kernels that threads remember may be gone.
    pub(crate) unloads: AtomicU64,
    /// Moves when all allocations are gone.
    pub(crate) resets: AtomicU64,
    pub(crate) modules: Mutex<Modules>,
    pub(crate) limits: PoolLimits,
    memory: Lock<Memory>,
}

impl Context {
    pub(crate) fn new(number: usize, device: Box<dyn Device>, settings: &Settings) -> Self {
        let limits = PoolLimits {
            idle_bytes: settings.pool_limit.unwrap_or((device.info().memory_bytes / IDLE_SHARE) as usize),
            largest_block: settings.largest_pooled_block,
        };
        let pools = MEMORY_KINDS.map(|_| Pool::new(limits));
        Self {
            number,
            gpu: device.info().gpu,
            device: device.into(),
            loaded_epoch: AtomicU64::new(0),
            unloads: AtomicU64::new(0),
            resets: AtomicU64::new(0),
            modules: Mutex::default(),
            limits,
            memory: Lock::new(Memory { table: Table::default(), pools, allocations: HashMap::default() }),
        }
    }

    pub fn number(&self) -> usize {
        self.number
    }

    pub fn info(&self) -> &DeviceInfo {
        self.device.info()
    }

    pub fn device(&self) -> &dyn Device {
        &*self.device
    }

    /// Every mapping, in order of host address.
    pub fn mappings(&self) -> Vec<Mapping> {
        self.memory().table.mappings()
    }

    #[inline]
    pub(crate) fn memory(&self) -> Guard<'_, Memory> {
        self.memory.lock()
    }

    /// For exit, which a signal's handler may call while its own thread holds the lock.
    pub(crate) fn is_surely_idle(&self) -> bool {
        for _ in 0..100 {
            match self.memory.try_lock() {
                Some(memory) => return !memory.table.is_kernel_running(),
                None => std::thread::sleep(Duration::from_millis(1)),
            }
        }
        false
    }

    /// Idle memory may be what a GPU's driver lacks, for a stream, an image or a kernel's stacks.
    #[inline(always)]
    pub(crate) fn with_room<T>(
        &self,
        attempt: impl Fn() -> outboard_device::Result<T>,
    ) -> outboard_device::Result<T> {
        attempt().or_else(|error| self.retry(error, &attempt))
    }

    #[cold]
    #[inline(never)]
    fn retry<T>(
        &self,
        error: DeviceError,
        attempt: &dyn Fn() -> outboard_device::Result<T>,
    ) -> outboard_device::Result<T> {
        if error != DeviceError::OutOfMemory || !self.is_local_gpu() {
            return Err(error);
        }
        self.trim();
        attempt()
    }

    pub(crate) fn is_local_gpu(&self) -> bool {
        self.gpu.is_some() && !self.info().is_remote()
    }

    /// Carries out a batch to its end, and empties it.
    ///
    /// # Safety
    /// Every range in the batch is valid.
    #[inline]
    pub(crate) unsafe fn run(&self, batch: &mut Batch) -> Result<()> {
        if batch.ops.is_empty() {
            return Ok(());
        }
        // SAFETY: passed on from the caller.
        let outcome = unsafe {
            self.device.run(batch).or_else(|error| Ok(self.retry(error, &|| self.device.run(batch))?))
        };
        batch.clear();
        outcome
    }
}
