//! A device for tests. The host cannot read its addresses, and it does nothing until it is waited for.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::sync::{Arc, Mutex};

use outboard_device::image::Target;
use outboard_device::*;
use outboard_runtime::{Entry, EntryKind, HostModule, Library, Policy, Runtime, Settings, SourceText};

/// The token of the one kernel, which flips the bits of the byte at each of its arguments.
pub const FLIP: usize = 0x1000;

#[derive(Default)]
pub struct State {
    pub memory: BTreeMap<DeviceAddress, Vec<u8>>,
    pub loads: Vec<u64>,
    pub fails_lookups: bool,
    submitted: Vec<Option<Batch>>,
    allocated: u64,
}

impl State {
    pub fn bytes(&mut self, address: DeviceAddress, length: usize) -> &mut [u8] {
        let (start, block) = self.memory.range_mut(..=address).next_back().expect("a device address");
        &mut block[(address - start) as usize..][..length]
    }

    fn copy(&mut self, route: Route, to: u64, from: u64, length: usize) {
        // SAFETY: the runtime vouches for the host's side.
        let host = |address: u64| unsafe { std::slice::from_raw_parts_mut(address as *mut u8, length) };
        let data = if route == Route::HostToDevice {
            host(from).to_vec()
        } else {
            self.bytes(from, length).to_vec()
        };
        if route == Route::DeviceToHost { host(to) } else { self.bytes(to, length) }.copy_from_slice(&data);
    }
}

#[derive(Clone, Default)]
pub struct Distant {
    pub info: DeviceInfo,
    pub state: Arc<Mutex<State>>,
}

impl Device for Distant {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn suitability(&self, target: &Target) -> Option<u32> {
        (*target == Target::SpirV).then_some(0)
    }

    fn load(&self, image: Load) -> Result<Module> {
        self.state.lock().unwrap().loads.push(image.bytes[4].into());
        Ok(Module(image.key))
    }

    unsafe fn unload(&self, _: Module) {}

    fn variable(&self, _: Module, _: &CStr) -> Result<Option<Variable>> {
        if self.state.lock().unwrap().fails_lookups {
            Err(DeviceError::Failed("lost".into()))
        } else {
            Ok(None)
        }
    }

    fn kernel(&self, _: Module, _: &CStr) -> Result<Option<KernelInfo>> {
        Ok(Some(KernelInfo { handle: Kernel(1), thread_limit: 1, shared_limit: 0, warp: None }))
    }

    fn allocate(&self, _: MemoryKind, bytes: usize) -> Result<DeviceAddress> {
        let mut state = self.state.lock().unwrap();
        state.allocated += 1;
        let address = 1 << 60 | state.allocated << 32;
        state.memory.insert(address, vec![0xdd; bytes]);
        Ok(address)
    }

    unsafe fn free(&self, _: MemoryKind, address: DeviceAddress, bytes: usize) {
        assert_eq!(self.state.lock().unwrap().memory.remove(&address).map(|block| block.len()), Some(bytes));
    }

    fn pin(&self, _: usize, _: Option<usize>) -> Result<()> {
        Ok(())
    }

    unsafe fn submit(&self, batch: &Batch) -> Result<Option<Ticket>> {
        let mut state = self.state.lock().unwrap();
        state.submitted.push(Some(batch.clone()));
        Ok(Some(Ticket(state.submitted.len() as u64 - 1)))
    }

    fn wait(&self, ticket: Ticket) -> Result<()> {
        let mut state = self.state.lock().unwrap();
        let batch = state.submitted[ticket.0 as usize].take().expect("one wait for each ticket");
        for op in batch.ops {
            match op {
                Op::Copy { route, to, from, bytes } => state.copy(route, to, from, bytes),
                Op::StridedCopy { route, to, from, shape } => {
                    let shape = &batch.shapes[shape];
                    shape.for_each(0, |a, b| state.copy(route, to + a as u64, from + b as u64, shape.run()));
                }
                Op::Fill { to, value, bytes } => state.bytes(to, bytes).fill(value),
                Op::Write { to, value } => state.bytes(to, 8).copy_from_slice(&value.to_le_bytes()),
                Op::Signal(milestone) => milestone.reach(),
                Op::Launch => {
                    batch.launch.words[1..].iter().for_each(|&word| state.bytes(word, 1)[0] ^= 0xff)
                }
            }
        }
        Ok(())
    }
}

pub type Found = Vec<std::result::Result<Box<dyn Device>, Unavailable>>;

/// A back end that finds whatever its function gives.
pub struct Finds<F>(pub F);

impl<F: Fn() -> Found + Send + Sync> Backend for Finds<F> {
    fn serves(&self, target: &Target) -> bool {
        *target == Target::SpirV
    }

    fn start(&self) -> Found {
        self.0()
    }
}

/// A library whose image for this device is marked with `number`.
pub fn library(number: u8) -> Library {
    let kernel = Entry {
        kind: EntryKind::Kernel,
        address: FLIP,
        size: 0,
        name: c"flip".into(),
        source: SourceText::default(),
    };
    Library::new(
        number.into(),
        HostModule::default(),
        vec![vec![0x03, 0x02, 0x23, 0x07, number].leak()],
        vec![kernel],
    )
}

pub fn runtime(find: impl Fn() -> Found + Send + Sync + 'static) -> Runtime {
    Runtime::new(Settings::default(), vec![Box::new(Finds(find))], || Policy::Mandatory)
}
