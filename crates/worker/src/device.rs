//! A worker's device, as the program sees it.

use std::ffi::CStr;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use outboard_device::image::Target;
use outboard_device::{
    Batch, Device, DeviceAddress, DeviceError, DeviceInfo, Kernel, KernelInfo, Load, Measured, MemoryKind,
    Module, NETWORK, Phase, Result, Ticket, Variable,
};
use serde::de::DeserializeOwned;

use crate::protocol::{Call, Request, damaged};
use crate::{Connection, batches};

#[derive(Clone)]
pub struct RemoteDevice {
    site: Site,
    /// All devices of its network, in the order of their fabrics' numbers.
    peers: Arc<[Site]>,
    info: DeviceInfo,
    /// The runtime asks again and again.
    suitabilities: Arc<Mutex<Vec<Suitability>>>,
}

type Suitability = (Target, Option<u32>);

/// Where a device is.
#[derive(Clone)]
pub(crate) struct Site {
    pub connection: Arc<Connection>,
    pub index: usize,
    /// Among the worker's own devices.
    fabric: u32,
    pub is_staged: bool,
}

impl Site {
    pub fn is_connected_to(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.connection, &other.connection)
            && (self.index == other.index || (self.fabric != 0 && self.fabric == other.fabric))
    }

    pub fn start(&self, call: Call, payload: Vec<u8>) -> Result<u64> {
        self.connection.start(Request::Device(self.index, call), payload)
    }
}

/// Whether a worker reaches the device's memory only through the device.
pub(crate) fn is_staged(info: &DeviceInfo) -> bool {
    info.gpu.is_some() || !info.reaches_host_memory
}

impl RemoteDevice {
    pub(crate) fn new(connection: Arc<Connection>, index: usize, kind: String, info: DeviceInfo) -> Self {
        let site = Site { connection, index, fabric: info.fabric, is_staged: is_staged(&info) };
        // The worker's fabrics have nothing to do with those of this process.
        let info = DeviceInfo { kind: kind.leak(), reaches_host_memory: false, fabric: 0, ..info };
        Self { site, peers: Arc::default(), info, suitabilities: Arc::default() }
    }

    /// Lets the devices of one network copy between their memories, and adds each one's place to its UID.
    pub fn join(devices: Vec<(Self, String)>) -> Vec<Self> {
        let peers: Arc<[Site]> = devices.iter().map(|(device, _)| device.site.clone()).collect();
        let join = |((mut device, place), number): ((Self, String), u32)| {
            (device.peers, device.info.fabric) = (Arc::clone(&peers), NETWORK | number);
            device.info.uid = format!("{} of {place}", device.info.uid);
            device
        };
        devices.into_iter().zip(0..).map(join).collect()
    }

    pub fn connection(&self) -> &Connection {
        &self.site.connection
    }

    unsafe fn send(&self, batch: &Batch, is_measured: bool) -> Result<Measured> {
        let source = self.peers.get((batch.source_fabric ^ NETWORK) as usize).unwrap_or(&self.site);
        // SAFETY: passed on from the caller.
        unsafe { batches::send(&self.site, source, batch, is_measured) }
    }

    fn call<T: DeserializeOwned>(&self, call: Call) -> Result<T> {
        Ok(self.connection().finish(self.site.start(call, Vec::new())?)?.0)
    }

    /// If the worker is gone, the next call that waits for it says so.
    fn tell(&self, call: Call) {
        let _ = self.connection().tell(Request::Device(self.site.index, call), Vec::new());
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
        // The load that follows says why the worker cannot be asked.
        let Ok(suitability) = self.call(Call::Suitability(target.clone())) else { return Some(0) };
        known.push((target.clone(), suitability));
        suitability
    }

    fn load(&self, Load { key, bytes, device_number }: Load) -> Result<Module> {
        Ok(self.connection().finish(self.site.start(Call::Load { key, device_number }, bytes)?)?.0)
    }

    fn run_phase(&self, module: Module, phase: Phase) -> Result<()> {
        self.call(Call::RunPhase(module, phase))
    }

    unsafe fn unload(&self, module: Module) {
        self.tell(Call::Unload(module));
    }

    fn variable(&self, module: Module, name: &CStr) -> Result<Option<Variable>> {
        Ok(self.variables(module, &[name])?[0])
    }

    fn variables(&self, module: Module, names: &[&CStr]) -> Result<Vec<Option<Variable>>> {
        let found: Vec<_> =
            self.call(Call::Variables(module, names.iter().map(|&name| name.into()).collect()))?;
        if found.len() == names.len() { Ok(found) } else { Err(damaged("a reply has the wrong length")) }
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

    fn allocate_at(&self, range: Range<DeviceAddress>) -> Result<bool> {
        self.call(Call::AllocateAt(range))
    }

    unsafe fn free_at(&self, range: Range<DeviceAddress>) {
        self.tell(Call::FreeAt(range));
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
        unsafe { self.send(batch, false) }.map(|_| None)
    }

    fn wait(&self, _: Ticket) -> Result<()> {
        unreachable!("a remote device issues no tickets")
    }

    unsafe fn run_measured(&self, batch: &Batch) -> Result<Measured> {
        // SAFETY: passed on from the caller.
        unsafe { self.send(batch, true) }
    }
}
