//! A GPU as a [`Device`]. Each batch in flight has a stream of its own, so those of different threads overlap.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_int};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::api::*;
use super::constructors::List;
use super::foreign::{self, ForeignStream};
use super::gpu::Gpu;
use super::stream::Stream;
use super::version_name;
use crate::image::Target;
use crate::staging::Lanes;
use crate::{
    Batch, Device, DeviceAddress, DeviceError, DeviceInfo, ForeignQueue, Kernel, KernelInfo, Load, Measured,
    MemoryKind, Module, Native, Phase, Result, Ticket, Variable,
};

pub struct CudaDevice {
    gpu: Arc<Gpu>,
    info: DeviceInfo,
    sm: u32,
    driver_version: c_int,
    /// Each module's constructors and destructors.
    modules: Mutex<BTreeMap<u64, Arc<[List; 2]>>>,
    lanes: Lanes<Stream>,
}

impl CudaDevice {
    pub fn new(gpu: Gpu, info: DeviceInfo, sm: u32, driver_version: c_int) -> Self {
        Self {
            gpu: Arc::new(gpu),
            info,
            sm,
            driver_version,
            modules: Mutex::default(),
            lanes: Lanes::default(),
        }
    }

    fn stream(&self) -> Result<Stream> {
        Stream::new(Arc::clone(&self.gpu), self.info.shared_bytes_per_team)
    }
}

impl Gpu {
    fn function_attribute(&self, kernel: Handle, attribute: c_int) -> Result<u32> {
        let mut value = 0;
        // SAFETY: the call fills in the value.
        self.within(|driver| unsafe { call!(driver, cuFuncGetAttribute(&mut value, attribute, kernel)) })
            .map(|()| value as u32)
    }
}

impl Device for CudaDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    /// A cubin runs on its own major version, from its minor version up.
    fn suitability(&self, target: &Target) -> Option<u32> {
        let &Target::Nvidia { sm, needs_cuda } = target else { return None };
        let loads = needs_cuda as c_int * 1000 <= self.driver_version;
        (sm / 10 == self.sm / 10 && sm <= self.sm).then_some(u32::from(loads) << 16 | sm)
    }

    fn load(&self, image: Load) -> Result<Module> {
        if let Target::Nvidia { needs_cuda, .. } = Target::of(&image.bytes)
            && needs_cuda as c_int * 1000 > self.driver_version
        {
            return Err(DeviceError::Failed(format!(
                "it needs a driver for CUDA {needs_cuda}, and this one has {}\nUpdate the driver, or build with an older CUDA.",
                version_name(self.driver_version)
            )));
        }
        if super::uses_driver_heap(&image.bytes) {
            self.gpu.prepare_heap()?;
        }
        let mut handle = 0;
        // SAFETY: the image is a whole ELF file, which the driver copies.
        let load =
            |driver: &Driver| unsafe { call!(driver, cuModuleLoadData(&mut handle, image.bytes.as_ptr())) };
        self.gpu.within(load)?;
        self.modules.lock().unwrap().insert(handle as u64, Arc::new(List::both_in(&image.bytes)));
        Ok(Module(handle as u64))
    }

    fn run_phase(&self, module: Module, phase: Phase) -> Result<()> {
        let lists = self.modules.lock().unwrap().get(&module.0).cloned();
        lists.map_or(Ok(()), |lists| lists[phase as usize].run(self, module))
    }

    unsafe fn unload(&self, module: Module) {
        self.modules.lock().unwrap().remove(&module.0);
        // SAFETY: passed on from the caller.
        self.gpu.release(move |driver| unsafe { call!(driver, cuModuleUnload(module.0 as Handle)) });
    }

    fn variable(&self, module: Module, name: &CStr) -> Result<Option<Variable>> {
        let (mut address, mut bytes) = (0, 0);
        self.gpu.within(|driver| {
            // SAFETY: the call fills in the address and the size.
            let status = unsafe {
                (driver.cuModuleGetGlobal_v2)(&mut address, &mut bytes, module.0 as Handle, name.as_ptr())
            };
            (status != CUDA_ERROR_NOT_FOUND)
                .then(|| driver.check("cuModuleGetGlobal", status).map(|()| Variable { address, bytes }))
                .transpose()
        })
    }

    fn kernel(&self, module: Module, name: &CStr) -> Result<Option<KernelInfo>> {
        let mut handle = 0;
        let is_found = self.gpu.within(|driver| {
            // SAFETY: the call fills in the handle.
            match unsafe { (driver.cuModuleGetFunction)(&mut handle, module.0 as Handle, name.as_ptr()) } {
                CUDA_ERROR_NOT_FOUND => Ok(false),
                status => driver.check("cuModuleGetFunction", status).map(|()| true),
            }
        })?;
        if !is_found {
            return Ok(None);
        }
        let own_shared_bytes = self.gpu.function_attribute(handle, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?;
        let shared_limit = self.info.shared_bytes_per_team.saturating_sub(own_shared_bytes);
        let thread_limit = self.gpu.function_attribute(handle, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?;
        Ok(Some(KernelInfo { handle: Kernel(handle as u64), thread_limit, shared_limit, warp: None }))
    }

    fn resident_teams(&self, kernel: Kernel, threads: u32, shared_bytes: u32) -> Result<u32> {
        let mut teams = 0;
        // SAFETY: the call fills in the number.
        self.gpu.within(|driver| unsafe {
            call!(
                driver,
                cuOccupancyMaxActiveBlocksPerMultiprocessor(
                    &mut teams,
                    kernel.0 as Handle,
                    threads as c_int,
                    shared_bytes as usize
                )
            )
        })?;
        Ok(teams as u32 * self.info.compute_units)
    }

    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<DeviceAddress> {
        self.gpu.allocate(kind, bytes)
    }

    unsafe fn free(&self, kind: MemoryKind, address: DeviceAddress, _: usize) {
        // SAFETY: passed on from the caller.
        unsafe { self.gpu.free(kind, address) }
    }

    fn allocate_at(&self, range: Range<DeviceAddress>) -> Result<bool> {
        self.gpu.allocate_at(range)
    }

    unsafe fn free_at(&self, range: Range<DeviceAddress>) {
        // SAFETY: passed on from the caller.
        unsafe { self.gpu.free_at(range) }
    }

    fn foreign_allocation(&self, address: DeviceAddress) -> Option<Range<DeviceAddress>> {
        let is_foreign = self.gpu.allocations.containing(address).is_none();
        let found = self.gpu.attributes(address).ok().filter(|found| is_foreign && found.memory_type != 0)?;
        Some(found.start as u64..(found.start + found.bytes) as u64)
    }

    fn natives(&self) -> Result<Vec<Native>> {
        foreign::natives(&self.gpu)
    }

    fn foreign_queue(&self) -> Result<Option<Box<dyn ForeignQueue>>> {
        Ok(Some(Box::new(ForeignStream::new(Arc::clone(&self.gpu))?)))
    }

    fn trim(&self) {
        self.lanes.trim();
    }

    fn pin(&self, address: usize, bytes: Option<usize>) -> Result<()> {
        // SAFETY: the driver checks the range.
        self.gpu.within(|driver| unsafe {
            match bytes {
                Some(bytes) => {
                    call!(driver, cuMemHostRegister_v2(address, bytes, CU_MEMHOSTREGISTER_PORTABLE))
                }
                None => call!(driver, cuMemHostUnregister(address)),
            }
        })
    }

    unsafe fn submit(&self, batch: &Batch) -> Result<Option<Ticket>> {
        // SAFETY: passed on from the caller.
        unsafe { self.lanes.submit(batch, || self.stream()) }
    }

    fn wait(&self, ticket: Ticket) -> Result<()> {
        self.lanes.wait(ticket)
    }

    unsafe fn run_measured(&self, batch: &Batch) -> Result<Measured> {
        // SAFETY: passed on from the caller.
        unsafe { self.lanes.run_measured(batch, || self.stream()) }
    }
}
