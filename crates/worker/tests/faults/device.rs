//! A CPU device of which one call fails.

use std::ffi::CStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use outboard_device::*;

use crate::Fuse;

pub const INJECTED: &str = "the device fails";

/// A module's key is the address of its only kernel.
pub struct Faulty {
    cpu: Box<dyn Device>,
    info: DeviceInfo,
    fuse: Arc<Fuse>,
    pub held_bytes: AtomicUsize,
}

impl Faulty {
    pub fn new(fuse: &Arc<Fuse>, is_staged: bool) -> Self {
        let cpu = cpu::CpuBackend::new(1, None).start().remove(0).unwrap();
        let info = DeviceInfo { reaches_host_memory: !is_staged, ..cpu.info().clone() };
        Self { cpu, info, fuse: Arc::clone(fuse), held_bytes: AtomicUsize::new(0) }
    }

    fn call(&self) -> Result<()> {
        if self.fuse.blows() { Err(DeviceError::Failed(INJECTED.into())) } else { Ok(()) }
    }
}

impl Device for Faulty {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn suitability(&self, target: &image::Target) -> Option<u32> {
        self.cpu.suitability(target)
    }

    fn load(&self, image: Load) -> Result<Module> {
        self.call().map(|()| Module(image.key))
    }

    fn run_phase(&self, _: Module, _: Phase) -> Result<()> {
        self.call()
    }

    unsafe fn unload(&self, _: Module) {}

    fn variable(&self, _: Module, _: &CStr) -> Result<Option<Variable>> {
        self.call().map(|()| None)
    }

    fn kernel(&self, module: Module, _: &CStr) -> Result<Option<KernelInfo>> {
        self.call().map(|()| Some(KernelInfo { handle: Kernel(module.0), ..KernelInfo::default() }))
    }

    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<DeviceAddress> {
        self.call()?;
        self.held_bytes.fetch_add(bytes, SeqCst);
        self.cpu.allocate(kind, bytes)
    }

    unsafe fn free(&self, kind: MemoryKind, address: DeviceAddress, bytes: usize) {
        self.held_bytes.fetch_sub(bytes, SeqCst);
        // SAFETY: passed on from the caller.
        unsafe { self.cpu.free(kind, address, bytes) }
    }

    fn pin(&self, _: usize, _: Option<usize>) -> Result<()> {
        self.call()
    }

    unsafe fn submit(&self, batch: &Batch) -> Result<Option<Ticket>> {
        self.call()?;
        // SAFETY: passed on from the caller.
        unsafe { self.cpu.run(batch) }.map(|()| Some(Ticket(1)))
    }

    fn wait(&self, _: Ticket) -> Result<()> {
        self.call()
    }
}
