//! Devices: the trait that the runtime drives, the images that they run, and the back ends.
//!
//! A back end translates and nothing more. The runtime has checked every range, and keeps all
//! memory alive until the work that uses it is complete, so a back end fails only for what no
//! caller could foresee: no memory, a lost device, a faulting kernel.
//!
//! Device addresses are not host pointers, and work may finish later than it is submitted.

mod batch;
mod binding;
pub mod cpu;
pub mod cuda;
pub mod exit;
pub mod hsa;
pub mod image;
mod milestone;
mod native;
mod shape;
mod staging;
pub mod sync;

use std::ffi::CStr;
use std::ops::Range;
use std::time::Duration;

pub use batch::{Arguments, Batch, Launch, Op, Route};
pub use milestone::{Milestone, Timeline};
pub use native::{Fence, ForeignQueue, Identity, Native, NativeHandle};
use serde::{Deserialize, Serialize};
pub use shape::{Dimension, Shape};

/// An address in a device's memory.
pub type DeviceAddress = u64;

/// Every allocation is aligned to this many bytes.
pub const ALLOCATION_ALIGNMENT: usize = 256;

/// Memory at a chosen address comes in multiples of this.
pub const GRANULE: u64 = 2 << 20;

/// The variable through which an image learns about its device.
pub const ENVIRONMENT_SYMBOL: &CStr = c"__omp_rtl_device_environment";

pub type Result<T> = std::result::Result<T, DeviceError>;

#[derive(Clone, Debug, PartialEq, thiserror::Error, Serialize, Deserialize)]
pub enum DeviceError {
    #[error("out of memory")]
    OutOfMemory,
    #[error("{0}")]
    Failed(String),
}

/// What differs between devices.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DeviceInfo {
    /// The back end's name.
    #[serde(skip)]
    pub kind: &'static str,
    pub name: String,
    /// Stays the same from run to run.
    pub uid: String,
    pub architecture: String,
    pub compute_units: u32,
    pub memory_bytes: u64,
    /// The most threads in one team.
    pub thread_limit: u32,
    pub shared_bytes_per_team: u32,
    /// Whether kernels can follow any host pointer.
    pub reaches_host_memory: bool,
    /// Devices with the same nonzero value can copy directly between their memories.
    pub fabric: u32,
    pub gpu: Option<GpuInfo>,
}

/// Marks the fabric of a device on a worker in an MPI job. All such devices can copy between their memories.
pub const NETWORK: u32 = 1 << 31;

impl DeviceInfo {
    #[inline]
    pub fn is_remote(&self) -> bool {
        self.fabric & NETWORK != 0
    }

    /// Whether its code and memory are this process's own.
    pub fn is_in_process(&self) -> bool {
        self.gpu.is_none() && !self.is_remote()
    }
}

/// What the runtime needs to lay out a launch on a grid of teams.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct GpuInfo {
    pub warp: u32,
    pub team_limit: u32,
    pub default_teams: u32,
    pub default_threads: u32,
    pub resident_warps: u32,
    /// The rate of the clock that kernels read.
    pub clock_hertz: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MemoryKind {
    Device,
    /// Host memory that the device can reach.
    Host,
    /// Memory that moves to whichever side uses it.
    Shared,
}

/// An image on its way to a device.
pub struct Load {
    /// The same for every load of one registered image.
    pub key: u64,
    pub bytes: Vec<u8>,
    /// The number by which the program knows the device.
    pub device_number: i32,
}

/// A loaded image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Module(pub u64);

/// An entry point of a loaded image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kernel(pub u64);

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct KernelInfo {
    pub handle: Kernel,
    /// The most threads and the most dynamic shared memory that one of its teams can have.
    pub thread_limit: u32,
    pub shared_limit: u32,
    /// The threads that run in step, if that is not the device's usual number.
    pub warp: Option<u32>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Variable {
    pub address: DeviceAddress,
    /// 0 if the device does not know.
    pub bytes: usize,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Phase {
    Constructors,
    Destructors,
}

/// Submitted work that is still under way.
#[derive(Debug, PartialEq, Eq)]
#[must_use]
pub struct Ticket(pub u64);

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Measured {
    /// How long the batch took by the device's clock, if that is not the host's.
    pub busy: Option<Duration>,
    /// The teams that its kernel had, and the threads in each; 0 if it is not known.
    pub grid: [u32; 2],
}

pub trait Device: Send + Sync {
    fn info(&self) -> &DeviceInfo;

    /// How well an image suits this device, higher being better, or `None` if it cannot run here.
    fn suitability(&self, target: &image::Target) -> Option<u32>;

    /// Loads an image. Threads may load one key at once, since no lock can be held while the
    /// dynamic loader runs; the image's constructors must still run only once.
    fn load(&self, image: Load) -> Result<Module>;

    /// Runs a module's constructors or destructors, unless loading, unloading and exit do that.
    fn run_phase(&self, _module: Module, _phase: Phase) -> Result<()> {
        Ok(())
    }

    /// Undoes one `load`.
    ///
    /// # Safety
    /// No work that uses the module is under way, and the caller does not use it again.
    unsafe fn unload(&self, module: Module);

    fn variable(&self, module: Module, name: &CStr) -> Result<Option<Variable>>;

    /// As `variable` for each name, which takes a remote device only one round trip.
    fn variables(&self, module: Module, names: &[&CStr]) -> Result<Vec<Option<Variable>>> {
        names.iter().map(|name| self.variable(module, name)).collect()
    }

    fn kernel(&self, module: Module, name: &CStr) -> Result<Option<KernelInfo>>;

    /// How many teams of a kernel can be running at once.
    fn resident_teams(&self, _kernel: Kernel, _threads: u32, _shared_bytes: u32) -> Result<u32> {
        Ok(1)
    }

    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<DeviceAddress>;

    /// # Safety
    /// The arguments are those of one `allocate`, and no work uses the memory.
    unsafe fn free(&self, kind: MemoryKind, address: DeviceAddress, bytes: usize);

    /// Allocates device memory at just these addresses, which start and end on a [`GRANULE`].
    /// False if they cannot be had.
    fn allocate_at(&self, _range: Range<DeviceAddress>) -> Result<bool> {
        Ok(false)
    }

    /// # Safety
    /// The range is that of one `allocate_at`, and no work uses it.
    unsafe fn free_at(&self, _range: Range<DeviceAddress>) {}

    /// The allocation that holds an address, if another library in the program made it.
    fn foreign_allocation(&self, _address: DeviceAddress) -> Option<Range<DeviceAddress>> {
        None
    }

    /// The device as each foreign runtime knows it, the usual one first.
    fn natives(&self) -> Result<Vec<Native>> {
        Ok(Vec::new())
    }

    /// A new queue for work that does not come from OpenMP, if the device has such queues.
    fn foreign_queue(&self) -> Result<Option<Box<dyn ForeignQueue>>> {
        Ok(None)
    }

    /// Says that the contents of an allocation no longer matter, though it is kept for reuse.
    ///
    /// # Safety
    /// As for `free`.
    unsafe fn discard(&self, _kind: MemoryKind, _address: DeviceAddress, _bytes: usize) {}

    /// Gives up the queues and buffers that the device keeps for later batches.
    fn trim(&self) {}

    /// Keeps host memory resident for faster copies, or with `bytes` of `None` stops doing so.
    fn pin(&self, address: usize, bytes: Option<usize>) -> Result<()>;

    /// Starts a batch, whose operations take effect in order. No ticket means that it is complete.
    ///
    /// After an error none of it is still under way. A local GPU says [`DeviceError::OutOfMemory`] only of
    /// a batch whose kernel has not started, and which can therefore be tried again.
    ///
    /// # Safety
    /// Every range in the batch is valid, and stays so until the batch is complete.
    unsafe fn submit(&self, batch: &Batch) -> Result<Option<Ticket>>;

    /// Returns when the ticket's batch is complete.
    fn wait(&self, ticket: Ticket) -> Result<()>;

    /// Carries out a batch to its end.
    ///
    /// # Safety
    /// Every range in the batch is valid.
    unsafe fn run(&self, batch: &Batch) -> Result<()> {
        // SAFETY: passed on from the caller; the work is complete before this returns.
        unsafe { self.submit(batch) }?.map_or(Ok(()), |ticket| self.wait(ticket))
    }

    /// As `run`, and tells what only the device knows of it.
    ///
    /// # Safety
    /// As for `run`.
    unsafe fn run_measured(&self, batch: &Batch) -> Result<Measured> {
        // SAFETY: passed on from the caller.
        unsafe { self.run(batch) }.map(|()| Measured::default())
    }
}

/// A device that a back end found but could not start.
#[derive(Clone, Debug, PartialEq)]
pub struct Unavailable {
    pub kind: &'static str,
    pub reason: String,
}

/// A family of devices behind one driver.
pub trait Backend: Send + Sync {
    /// Whether an image is for this family. It opens no driver.
    fn serves(&self, target: &image::Target) -> bool;

    /// Opens the driver and lists its devices. Threads may call it at once; one result is kept.
    fn start(&self) -> Vec<std::result::Result<Box<dyn Device>, Unavailable>>;

    /// Closes the driver at exit, unless it is in use. Its devices fail from then on.
    fn shut_down(&self) {}
}
