//! A GPU as a [`Device`].

use std::ffi::CStr;
use std::sync::Arc;

use super::executable::Executable;
use super::foreign::{self, ProgramQueue};
use super::gpu::Gpu;
use super::kernel::Entry;
use super::session::{Session, Use};
use super::stream::Stream;
use crate::image::Target;
use crate::{
    Batch, Device, DeviceAddress, DeviceError, DeviceInfo, ForeignQueue, Kernel, KernelInfo, Launch, Load,
    Measured, MemoryKind, Module, Native, Op, Phase, Result, Ticket, Variable,
};

/// The variable in which LLVM 19's device library wants the address and the size of its heap.
const HEAP_SYMBOL: &CStr = c"__omp_rtl_device_memory_pool";

pub struct HsaDevice(pub &'static Gpu);

impl HsaDevice {
    fn executable(&self, module: Module) -> Result<Arc<Executable>> {
        let found = self.0.executables.lock().unwrap().get(&module.0).cloned();
        found.ok_or_else(|| DeviceError::Failed("the image has been unloaded".into()))
    }

    fn give_heap(&self, executable: &Executable) -> Result<()> {
        let bytes = self.0.settings.heap_bytes;
        let Some(record) = executable.variable(HEAP_SYMBOL)?.filter(|record| record.bytes >= 16 && bytes > 0)
        else {
            return Ok(());
        };
        let heap = self.allocate(MemoryKind::Device, bytes).map_err(|error| {
            DeviceError::Failed(format!(
                "{error} for its heap of {bytes} bytes\nLower LIBOMPTARGET_HEAP_SIZE."
            ))
        })?;
        executable.heap.get_or_init(|| heap);
        let ops = vec![
            Op::Write { to: record.address, value: heap },
            Op::Write { to: record.address + 8, value: bytes as u64 },
        ];
        // SAFETY: the batch uses only the heap and the image's variable.
        unsafe { self.run(&Batch { ops, ..Batch::default() }) }
    }
}

impl Device for HsaDevice {
    fn info(&self) -> &DeviceInfo {
        &self.0.agent.info
    }

    fn suitability(&self, target: &Target) -> Option<u32> {
        let Target::Amd(target) = target else { return None };
        self.0.agent.isas.iter().filter_map(|isa| target.rank(isa)).max()
    }

    fn load(&self, image: Load) -> Result<Module> {
        let _use = Use::begin()?;
        let executable = Executable::load(self.0, image.bytes)?;
        self.give_heap(&executable)?;
        let handle = executable.handle;
        self.0.executables.lock().unwrap().insert(handle, Arc::new(executable));
        Ok(Module(handle))
    }

    fn run_phase(&self, module: Module, phase: Phase) -> Result<()> {
        let name = [c"amdgcn.device.init", c"amdgcn.device.fini"][phase as usize];
        let Some(kernel) = self.kernel(module, name)? else { return Ok(()) };
        let launch = Launch { kernel, teams: [1; 3], threads: [1; 3], ..Launch::default() };
        // SAFETY: the batch names no memory.
        unsafe { self.run(&Batch { ops: vec![Op::Launch], launch, ..Batch::default() }) }
    }

    unsafe fn unload(&self, module: Module) {
        let Ok(_use) = Use::begin() else { return };
        let executable = self.0.executables.lock().unwrap().remove(&module.0);
        drop(executable);
    }

    fn variable(&self, module: Module, name: &CStr) -> Result<Option<Variable>> {
        let _use = Use::begin()?;
        self.executable(module)?.variable(name)
    }

    fn kernel(&self, module: Module, name: &CStr) -> Result<Option<KernelInfo>> {
        let _use = Use::begin()?;
        Ok(self.executable(module)?.kernel(name)?.map(|entry| entry.info(self.info())))
    }

    fn resident_teams(&self, kernel: Kernel, threads: u32, shared_bytes: u32) -> Result<u32> {
        let _use = Use::begin()?;
        // SAFETY: the caller is about to launch the kernel, so it is loaded.
        Ok(unsafe { Entry::of(kernel) }.resident_teams(
            self.info(),
            self.0.agent.simds_per_unit,
            threads,
            shared_bytes,
        ))
    }

    /// Shared memory is fine-grained host memory, which both sides may use at once.
    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<DeviceAddress> {
        let (until_freed, agent) = (Use::begin()?, &self.0.agent);
        if kind == MemoryKind::Device {
            return self.0.allocate(agent.device_pool, bytes);
        }
        // The program's last destructors may still read it.
        self.0.allocate(agent.host.pool, bytes).inspect(|_| std::mem::forget(until_freed))
    }

    unsafe fn free(&self, kind: MemoryKind, address: DeviceAddress, _: usize) {
        let _until_freed = (kind != MemoryKind::Device).then(Use::resume);
        let Ok(_use) = Use::begin() else { return };
        // SAFETY: passed on from the caller.
        unsafe { self.0.free(address) }
    }

    fn natives(&self) -> Result<Vec<Native>> {
        Ok(vec![foreign::native(self.0)])
    }

    fn foreign_queue(&self) -> Result<Option<Box<dyn ForeignQueue>>> {
        Ok(Some(Box::new(ProgramQueue::new(self.0)?)))
    }

    fn trim(&self) {
        let Ok(_use) = Use::begin() else { return };
        self.0.trim();
    }

    fn pin(&self, address: usize, bytes: Option<usize>) -> Result<()> {
        let (_use, session, address) = (Use::begin()?, Session::get(), address as u64);
        match bytes {
            Some(bytes) => session.locks.pin(session, address..address.saturating_add(bytes as u64)),
            None => session.locks.release(session.driver, address),
        }
    }

    unsafe fn submit(&self, batch: &Batch) -> Result<Option<Ticket>> {
        let until_waited_for = Use::begin()?;
        // SAFETY: passed on from the caller.
        let ticket = unsafe { self.0.lanes.submit(batch, || Ok(Stream::new(self.0)))? };
        std::mem::forget(until_waited_for);
        Ok(ticket)
    }

    fn wait(&self, ticket: Ticket) -> Result<()> {
        let _use = Use::resume();
        self.0.lanes.wait(ticket)
    }

    unsafe fn run_measured(&self, batch: &Batch) -> Result<Measured> {
        let _use = Use::begin()?;
        // SAFETY: passed on from the caller.
        unsafe { self.0.lanes.run_measured(batch, || Ok(Stream::new(self.0))) }
    }
}
