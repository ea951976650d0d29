//! The device that wraps a device, and passes on all but the chosen launches as they are.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use outboard_device::image::Target;
use outboard_device::*;

use super::arena::Arena;
use super::choice::{Watched, Watchlist};
use super::{Recorder, gate};
use crate::heap;
use crate::image::Layout;

pub struct Image {
    pub bytes: Vec<u8>,
    pub layout: Layout,
    pub device_number: usize,
}

pub struct RecordingDevice {
    pub recorder: &'static Recorder,
    pub inner: &'static dyn Device,
    pub images: Mutex<BTreeMap<u64, Arc<Image>>>,
    info: DeviceInfo,
    arena: Arena,
    watchlist: Watchlist,
}

impl RecordingDevice {
    pub fn new(recorder: &'static Recorder, inner: &'static dyn Device) -> Self {
        let mut info = inner.info().clone();
        // No other GPU is given access to the arena, so copies between GPUs go through the host.
        if info.gpu.is_some() && !info.is_remote() {
            info.fabric = 0;
        }
        let (images, arena, watchlist) = Default::default();
        Self { recorder, inner, images, info, arena, watchlist }
    }

    pub fn note_image(&self, module: Module, bytes: Vec<u8>, device_number: usize) {
        let layout = Layout::of(self.inner, module, &bytes)
            .unwrap_or_else(|cause| self.recorder.fail(format_args!("an image cannot be read: {cause}")));
        self.images.lock().unwrap().insert(module.0, Arc::new(Image { bytes, layout, device_number }));
    }

    /// # Safety
    /// As for [`Device::run`].
    #[inline(always)]
    unsafe fn carry_out<T>(
        &self,
        batch: &Batch,
        plainly: impl FnOnce() -> Result<T>,
        recorded: impl FnOnce(Measured) -> T,
    ) -> Result<T> {
        let pass = gate::pass();
        if let Some(watched) = self.watchlist.get(batch.launch.kernel.handle)
            && watched.is_pending()
            && let Some(at) = batch.ops.iter().rposition(|op| matches!(op, Op::Launch))
            && watched.count()
        {
            // SAFETY: passed on from the caller.
            return unsafe { self.record(pass, watched, batch, at) }.map(recorded);
        }
        plainly()
    }
}

impl Device for RecordingDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn suitability(&self, target: &Target) -> Option<u32> {
        self.inner.suitability(target)
    }

    fn load(&self, mut image: Load) -> Result<Module> {
        let (bytes, device_number) = (image.bytes.clone(), image.device_number as usize);
        if self.info.is_in_process() {
            // The inner device says what is wrong with a damaged image.
            let _ = cpu::rebind::imports(&mut image.bytes, heap::replacement);
        }
        self.inner.load(image).inspect(|&module| self.note_image(module, bytes, device_number))
    }

    fn run_phase(&self, module: Module, phase: Phase) -> Result<()> {
        let _pass = gate::pass();
        self.inner.run_phase(module, phase)
    }

    unsafe fn unload(&self, module: Module) {
        // The gate must not be held while the dynamic loader runs, but a snapshot must be waited for.
        drop(gate::pass());
        self.watchlist.forget(module);
        self.images.lock().unwrap().remove(&module.0);
        // SAFETY: passed on from the caller.
        unsafe { self.inner.unload(module) }
    }

    fn variable(&self, module: Module, name: &CStr) -> Result<Option<Variable>> {
        self.inner.variable(module, name)
    }

    fn variables(&self, module: Module, names: &[&CStr]) -> Result<Vec<Option<Variable>>> {
        self.inner.variables(module, names)
    }

    fn kernel(&self, module: Module, name: &CStr) -> Result<Option<KernelInfo>> {
        let info = self.inner.kernel(module, name)?;
        if let Some(KernelInfo { handle: kernel, .. }) = info
            && (self.recorder.runtime)().is_region(name)
            && let Some(countdown) = self.recorder.choice.countdown(name)
        {
            self.watchlist.add(Watched {
                kernel,
                module,
                name: name.to_string_lossy().into_owned(),
                countdown,
            });
        }
        Ok(info)
    }

    fn resident_teams(&self, kernel: Kernel, threads: u32, shared_bytes: u32) -> Result<u32> {
        self.inner.resident_teams(kernel, threads, shared_bytes)
    }

    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<DeviceAddress> {
        let is_ordinary = kind == MemoryKind::Device || self.info.is_in_process();
        let placed = if is_ordinary { self.arena.allocate(self.inner, bytes)? } else { None };
        placed.map_or_else(|| self.inner.allocate(kind, bytes), Ok)
    }

    unsafe fn free(&self, kind: MemoryKind, address: DeviceAddress, bytes: usize) {
        let _pass = gate::pass();
        // SAFETY: passed on from the caller.
        unsafe {
            if !self.arena.free(self.inner, address) {
                self.inner.free(kind, address, bytes);
            }
        }
    }

    fn allocate_at(&self, range: Range<DeviceAddress>) -> Result<bool> {
        self.inner.allocate_at(range)
    }

    unsafe fn free_at(&self, range: Range<DeviceAddress>) {
        // SAFETY: passed on from the caller.
        unsafe { self.inner.free_at(range) }
    }

    fn foreign_allocation(&self, address: DeviceAddress) -> Option<Range<DeviceAddress>> {
        self.inner.foreign_allocation(address)
    }

    fn natives(&self) -> Result<Vec<Native>> {
        self.inner.natives()
    }

    fn foreign_queue(&self) -> Result<Option<Box<dyn ForeignQueue>>> {
        self.inner.foreign_queue()
    }

    fn trim(&self) {
        self.inner.trim();
    }

    fn pin(&self, address: usize, bytes: Option<usize>) -> Result<()> {
        self.inner.pin(address, bytes)
    }

    /// Work that outlasted the call would be hidden from the gate.
    unsafe fn submit(&self, batch: &Batch) -> Result<Option<Ticket>> {
        // SAFETY: passed on from the caller.
        unsafe { self.run(batch) }.map(|()| None)
    }

    fn wait(&self, ticket: Ticket) -> Result<()> {
        self.inner.wait(ticket)
    }

    unsafe fn run(&self, batch: &Batch) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { self.carry_out(batch, || self.inner.run(batch), drop) }
    }

    unsafe fn run_measured(&self, batch: &Batch) -> Result<Measured> {
        // SAFETY: passed on from the caller.
        unsafe { self.carry_out(batch, || self.inner.run_measured(batch), |measured| measured) }
    }
}

pub struct RecordingBackend {
    pub recorder: &'static Recorder,
    pub inner: Box<dyn Backend>,
}

impl Backend for RecordingBackend {
    fn serves(&self, target: &Target) -> bool {
        self.inner.serves(target)
    }

    fn start(&self) -> Vec<std::result::Result<Box<dyn Device>, Unavailable>> {
        let wrap =
            |device: Box<dyn Device>| Box::new(RecordingDevice::new(self.recorder, Box::leak(device))) as _;
        self.inner.start().into_iter().map(|found| found.map(wrap)).collect()
    }

    fn shut_down(&self) {
        self.inner.shut_down();
    }
}
