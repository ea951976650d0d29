//! The host's processor as a device: its own copy of every image and of all mapped data.
//!
//! Work runs on the submitting thread, and kernels fork their threads through the host's libomp.

pub(crate) mod bulk;
mod call;
mod guest;
mod loader;
mod machine;
mod memory;
pub mod pages;
pub mod rebind;

use std::ffi::CStr;
use std::ops::Range;

pub use loader::memory_file;
pub use memory::stagger;

use crate::image::Target;
use crate::{
    Backend, Batch, Device, DeviceAddress, DeviceError, DeviceInfo, Kernel, KernelInfo, Load, Measured,
    MemoryKind, Module, Op, Result, Route, Ticket, Unavailable, Variable,
};

/// The most CPU devices in one process.
pub const MAX_DEVICES: usize = 64;

const KIND: &str = "cpu";

pub struct CpuBackend {
    devices: usize,
    cores: u32,
    thread_limit: u32,
}

impl CpuBackend {
    /// To be called as the program loads, before libomp binds its threads to cores.
    pub fn new(devices: usize, thread_limit: Option<u32>) -> Self {
        let cores = machine::cores();
        Self {
            devices,
            cores,
            thread_limit: thread_limit.unwrap_or_else(|| machine::default_thread_limit(cores)),
        }
    }
}

impl Backend for CpuBackend {
    fn serves(&self, target: &Target) -> bool {
        *target == Target::HostCpu
    }

    fn start(&self) -> Vec<std::result::Result<Box<dyn Device>, Unavailable>> {
        let unavailable = |reason| vec![Err(Unavailable { kind: KIND, reason })];
        if self.devices == 0 {
            return unavailable("the number of CPU devices is set to 0".into());
        }
        if let Err(error) = loader::descriptor_folder() {
            return unavailable(format!("loading images needs /proc to be mounted: {error}"));
        }
        let info = DeviceInfo {
            kind: KIND,
            name: machine::processor_name(),
            uid: String::new(),
            architecture: std::env::consts::ARCH.into(),
            compute_units: self.cores,
            memory_bytes: machine::memory_bytes(),
            thread_limit: self.thread_limit,
            shared_bytes_per_team: 0,
            reaches_host_memory: true,
            fabric: 1,
            gpu: None,
        };
        guest::set_thread_limit(info.thread_limit);
        let device = |index| CpuDevice {
            info: DeviceInfo { uid: format!("CPU-{index}"), ..info.clone() },
            loader: loader::Loader::new(index),
        };
        (0..self.devices.min(MAX_DEVICES)).map(|index| Ok(Box::new(device(index)) as _)).collect()
    }
}

struct CpuDevice {
    info: DeviceInfo,
    loader: loader::Loader,
}

impl Device for CpuDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn suitability(&self, target: &Target) -> Option<u32> {
        (*target == Target::HostCpu).then_some(0)
    }

    fn load(&self, image: Load) -> Result<Module> {
        self.loader.load(image).map_err(DeviceError::Failed)
    }

    unsafe fn unload(&self, module: Module) {
        guest::reset();
        self.loader.unload(module);
    }

    fn variable(&self, module: Module, name: &CStr) -> Result<Option<Variable>> {
        Ok(self.loader.symbol(module, name).map(|address| Variable { address, bytes: 0 }))
    }

    fn kernel(&self, module: Module, name: &CStr) -> Result<Option<KernelInfo>> {
        let thread_limit = self.info.thread_limit;
        Ok(self.loader.symbol(module, name).map(|entry| KernelInfo {
            handle: Kernel(entry),
            thread_limit,
            shared_limit: 0,
            warp: None,
        }))
    }

    fn allocate(&self, _: MemoryKind, bytes: usize) -> Result<DeviceAddress> {
        memory::allocate(bytes).ok_or(DeviceError::OutOfMemory)
    }

    unsafe fn free(&self, _: MemoryKind, address: DeviceAddress, bytes: usize) {
        // SAFETY: passed on from the caller.
        unsafe { memory::free(address, bytes) }
    }

    fn allocate_at(&self, range: Range<DeviceAddress>) -> Result<bool> {
        match pages::map_at(range.start as usize, (range.end - range.start) as usize) {
            Err(error) if error.kind() == std::io::ErrorKind::OutOfMemory => Err(DeviceError::OutOfMemory),
            mapped => Ok(mapped.is_ok()),
        }
    }

    unsafe fn free_at(&self, range: Range<DeviceAddress>) {
        // SAFETY: passed on from the caller.
        unsafe { pages::unmap(range.start as usize, (range.end - range.start) as usize) }
    }

    unsafe fn discard(&self, _: MemoryKind, address: DeviceAddress, bytes: usize) {
        // SAFETY: passed on from the caller.
        unsafe { memory::discard(address, bytes) }
    }

    /// The processor copies pageable memory at full speed, so there is nothing to prepare.
    fn pin(&self, _: usize, _: Option<usize>) -> Result<()> {
        Ok(())
    }

    unsafe fn submit(&self, batch: &Batch) -> Result<Option<Ticket>> {
        for op in &batch.ops {
            // SAFETY: the caller vouches for every range, and device addresses are host pointers here.
            unsafe {
                match *op {
                    Op::Copy { route: Route::DeviceToHost, to, from, bytes } => {
                        bulk::copy_back(to as _, from as _, bytes)
                    }
                    Op::Copy { to, from, bytes, .. } => bulk::copy(to as _, from as _, bytes),
                    Op::StridedCopy { to, from, shape, .. } => {
                        batch.shapes[shape].copy_on_host(to as _, from as _)
                    }
                    Op::Fill { to, value, bytes } => bulk::fill(to as _, value, bytes),
                    Op::Write { to, value } => (to as *mut u64).write_unaligned(value),
                    Op::Signal(milestone) => milestone.reach(),
                    Op::Launch => guest::run(&batch.launch),
                }
            }
        }
        Ok(None)
    }

    unsafe fn run_measured(&self, batch: &Batch) -> Result<Measured> {
        // SAFETY: passed on from the caller.
        let (outcome, grid) = guest::measure(|| unsafe { self.run(batch) });
        outcome.map(|()| Measured { busy: None, grid })
    }

    fn wait(&self, _: Ticket) -> Result<()> {
        unreachable!("the CPU device issues no tickets")
    }
}
