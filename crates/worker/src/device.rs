//! A worker's device, as the program sees it.

use std::ffi::CStr;
use std::sync::{Arc, Mutex};

use outboard_device::image::Target;
use outboard_device::{
    Batch, Device, DeviceAddress, DeviceError, DeviceInfo, Kernel, KernelInfo, Load, Measured, MemoryKind,
    Module, Phase, Result, Ticket, Variable,
};
use serde::de::DeserializeOwned;

use crate::protocol::{Call, Request, UNANSWERED};
use crate::{Connection, batches};

pub struct RemoteDevice {
    connection: Arc<Connection>,
    index: usize,
    info: DeviceInfo,
    /// The runtime asks again and again.
    suitabilities: Mutex<Vec<(Target, Option<u32>)>>,
}

impl RemoteDevice {
    pub(crate) fn new(connection: Arc<Connection>, index: usize, kind: String, info: DeviceInfo) -> Self {
        // The worker's fabrics have nothing to do with those of this process.
        let info = DeviceInfo { kind: kind.leak(), reaches_host_memory: false, fabric: 0, ..info };
        Self { connection, index, info, suitabilities: Mutex::default() }
    }

    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    fn call<T: DeserializeOwned>(&self, call: Call) -> Result<T> {
        Ok(self.connection.call(Request::Device(self.index, call), Vec::new())?.0)
    }

    /// If the worker is gone, the next call that waits for it says so.
    fn tell(&self, call: Call) {
        let _ = self.connection.send(UNANSWERED, Request::Device(self.index, call), Vec::new());
    }
}

impl Device for RemoteDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn suitability(&self, target: &Target) -> Option<u32> {
        let mut known = self.suitabilities.lock().unwrap();
        if let Some((_, suitability)) = known.iter().find(|(asked, _)| asked == target) {
            return *suitability;
        }
        let suitability = self.call(Call::Suitability(target.clone())).ok()?;
        known.push((target.clone(), suitability));
        suitability
    }

    fn load(&self, Load { key, bytes, device_number }: Load) -> Result<Module> {
        Ok(self.connection.call(Request::Device(self.index, Call::Load { key, device_number }), bytes)?.0)
    }

    fn run_phase(&self, module: Module, phase: Phase) -> Result<()> {
        self.call(Call::RunPhase(module, phase))
    }

    unsafe fn unload(&self, module: Module) {
        self.tell(Call::Unload(module));
    }

    fn variable(&self, module: Module, name: &CStr) -> Result<Option<Variable>> {
        self.call(Call::Variable(module, name.into()))
    }

    fn kernel(&self, module: Module, name: &CStr) -> Result<Option<KernelInfo>> {
        self.call(Call::Kernel(module, name.into()))
    }

    fn resident_teams(&self, kernel: Kernel, threads: u32, shared_bytes: u32) -> Result<u32> {
        self.call(Call::ResidentTeams { kernel, threads, shared_bytes })
    }

    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<DeviceAddress> {
        if kind != MemoryKind::Device {
            return Err(DeviceError::Failed(
                "a device in another process shares no memory with the host".into(),
            ));
        }
        self.call(Call::Allocate(kind, bytes))
    }

    unsafe fn free(&self, kind: MemoryKind, address: DeviceAddress, bytes: usize) {
        self.tell(Call::Free(kind, address, bytes));
    }

    unsafe fn discard(&self, kind: MemoryKind, address: DeviceAddress, bytes: usize) {
        self.tell(Call::Discard(kind, address, bytes));
    }

    fn trim(&self) {
        self.tell(Call::Trim);
    }

    /// Host memory travels in messages, so there is nothing to prepare.
    fn pin(&self, _: usize, _: Option<usize>) -> Result<()> {
        Ok(())
    }

    unsafe fn submit(&self, batch: &Batch) -> Result<Option<Ticket>> {
        // SAFETY: passed on from the caller.
        unsafe { batches::send(&self.connection, self.index, batch, false) }.map(|_| None)
    }

    fn wait(&self, _: Ticket) -> Result<()> {
        unreachable!("a remote device issues no tickets")
    }

    unsafe fn run_measured(&self, batch: &Batch) -> Result<Measured> {
        // SAFETY: passed on from the caller.
        unsafe { batches::send(&self.connection, self.index, batch, true) }
    }
}
