//! A host and a device whose every word is one of loom's cells, so that it reports each unordered access.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::sync::{Arc, Mutex};

use loom::cell::UnsafeCell;
use outboard_device::image::Target;
use outboard_device::*;

pub const WORD: usize = 8;

/// loom does not see these locks, so they order nothing.
#[derive(Default)]
pub struct Memory {
    words: Mutex<BTreeMap<u64, &'static UnsafeCell<u64>>>,
    pub extents: Mutex<BTreeMap<DeviceAddress, usize>>,
}

// SAFETY: loom runs one thread at a time.
unsafe impl Sync for Memory {}
// SAFETY: as above.
unsafe impl Send for Memory {}

impl Memory {
    fn cell(&self, address: u64) -> &'static UnsafeCell<u64> {
        let fresh = || &*Box::leak(Box::new(UnsafeCell::new(0xdead)));
        self.words.lock().unwrap().entry(address).or_insert_with(fresh)
    }

    pub fn read(&self, address: u64) -> u64 {
        // SAFETY: loom checks the access.
        self.cell(address).with(|word| unsafe { *word })
    }

    pub fn write(&self, address: u64, value: u64) {
        // SAFETY: loom checks the access.
        self.cell(address).with_mut(|word| unsafe { *word = value });
    }
}

/// Its kernel stores, at its first argument, one more than what it finds through the others: the second
/// is an address, and a third says how many pointers to follow from there.
pub struct Machine {
    pub info: DeviceInfo,
    pub memory: Arc<Memory>,
}

impl Device for Machine {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn suitability(&self, _: &Target) -> Option<u32> {
        Some(0)
    }

    fn load(&self, image: Load) -> Result<Module> {
        Ok(Module(image.key))
    }

    unsafe fn unload(&self, _: Module) {}

    fn variable(&self, _: Module, _: &CStr) -> Result<Option<Variable>> {
        Ok(None)
    }

    fn kernel(&self, _: Module, _: &CStr) -> Result<Option<KernelInfo>> {
        Ok(Some(KernelInfo::default()))
    }

    fn allocate(&self, _: MemoryKind, bytes: usize) -> Result<DeviceAddress> {
        let mut extents = self.memory.extents.lock().unwrap();
        let address = extents.keys().last().unwrap_or(&0) + (1 << 32);
        extents.insert(address, bytes);
        Ok(address)
    }

    unsafe fn free(&self, _: MemoryKind, address: DeviceAddress, bytes: usize) {
        assert_eq!(self.memory.extents.lock().unwrap().remove(&address), Some(bytes));
    }

    fn pin(&self, _: usize, _: Option<usize>) -> Result<()> {
        Ok(())
    }

    unsafe fn submit(&self, batch: &Batch) -> Result<Option<Ticket>> {
        let memory = &self.memory;
        for op in &batch.ops {
            match *op {
                Op::Copy { to, from, bytes, .. } => (0..bytes as u64)
                    .step_by(WORD)
                    .for_each(|at| memory.write(to + at, memory.read(from + at))),
                Op::Write { to, value } => memory.write(to, value),
                Op::Signal(milestone) => milestone.reach(),
                Op::Launch => {
                    let [_, result, source, pointers] = batch.launch.words[..] else {
                        panic!("three arguments")
                    };
                    memory.write(result, (0..=pointers).fold(source, |at, _| memory.read(at)) + 1);
                }
                Op::StridedCopy { .. } | Op::Fill { .. } => unreachable!("no test makes one"),
            }
        }
        Ok(None)
    }

    fn wait(&self, _: Ticket) -> Result<()> {
        unreachable!("it issues no tickets")
    }
}

pub struct Builder(pub Arc<Memory>);

impl Backend for Builder {
    fn serves(&self, _: &Target) -> bool {
        true
    }

    fn start(&self) -> Vec<std::result::Result<Box<dyn Device>, Unavailable>> {
        let info = DeviceInfo { reaches_host_memory: true, memory_bytes: 1 << 40, ..DeviceInfo::default() };
        vec![Ok(Box::new(Machine { info, memory: Arc::clone(&self.0) }))]
    }
}
