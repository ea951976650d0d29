//! The state that `hsa_init` creates, and the handles into it.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};

use outboard_device::hsa::api::*;
use outboard_gpusim::Fault;
use outboard_gpusim::memory::{AddressSpace, Allocation, Budget, Kind};

use crate::code::{Executable, Symbol};
use crate::error::{Code, Result};
use crate::flow::{Flow, Signal};
use crate::queue::PacketQueue;
use crate::settings::HARNESS;
use crate::topology::{CPU, Gpu, Pool};

/// A value is never used twice, so a stale one is caught.
pub fn new_handle() -> Handle {
    static NEXT: AtomicU64 = AtomicU64::new(0x10_0000);
    NEXT.fetch_add(0x10, Relaxed)
}

/// The live objects of one kind.
pub struct Table<T>(Code, pub Mutex<BTreeMap<Handle, Arc<T>>>);

impl<T> Table<T> {
    fn new(if_stale: Code) -> Self {
        Self(if_stale, Mutex::default())
    }

    pub fn insert(&self, handle: Handle, object: impl Into<Arc<T>>) -> Handle {
        self.1.lock().unwrap().insert(handle, object.into());
        handle
    }

    pub fn get(&self, handle: Handle) -> Result<Arc<T>> {
        self.1
            .lock()
            .unwrap()
            .get(&handle)
            .cloned()
            .ok_or_else(|| self.0.because(format!("{handle:#x} is not live")))
    }

    pub fn remove(&self, handle: Handle) -> Result<Arc<T>> {
        self.get(handle).inspect(|_| drop(self.1.lock().unwrap().remove(&handle)))
    }

    pub fn count(&self) -> u64 {
        self.1.lock().unwrap().len() as u64
    }
}

pub struct Driver {
    pub gpus: Vec<Gpu>,
    pub space: Arc<AddressSpace>,
    pub host_memory: Arc<Budget>,
    pub flow: Flow,
    pub random: Mutex<fastrand::Rng>,
    /// Calls of `hsa_init` that have not been undone.
    pub references: AtomicU64,
    pub signals: Table<Signal>,
    /// By the address of the descriptor, and by the doorbell.
    pub queues: Table<PacketQueue>,
    pub doorbells: Table<PacketQueue>,
    /// The address and the size of the caller's bytes.
    pub readers: Table<(usize, usize)>,
    pub executables: Table<Executable>,
    /// By address, which is also a kernel's object.
    pub symbols: Table<Symbol>,
    /// The pool of each allocation, by its address.
    pub allocations: Table<Pool>,
    /// The host address of each lock, with its alias.
    pub locks: Mutex<Vec<(u64, Arc<Allocation>)>>,
    pub event_handlers: Mutex<Vec<(EventCallback, usize)>>,
    /// With ordered copies, the signal of the latest one for each GPU and direction.
    pub engines: Mutex<BTreeMap<(Handle, i32), Arc<Signal>>>,
    pub copies_are_timed: AtomicBool,
    /// After a memory fault, no work of the process runs any more.
    pub is_stopped: AtomicBool,
    pub copies: AtomicU64,
    pub faults: AtomicU64,
}

static DRIVER: OnceLock<Driver> = OnceLock::new();

impl Driver {
    pub fn get() -> Option<&'static Self> {
        DRIVER.get()
    }

    pub fn initialize() -> Result<()> {
        let space = AddressSpace::new().map_err(|error| Code::OutOfResources.because(error))?;
        DRIVER.get_or_init(|| Self::new(space)).references.fetch_add(1, Relaxed);
        Ok(())
    }

    fn new(space: Arc<AddressSpace>) -> Self {
        outboard_gpusim::harness::end_at_exit();
        let (references, locks, event_handlers, engines, copies_are_timed, is_stopped, copies, faults) =
            Default::default();
        Self {
            gpus: Gpu::visible(),
            space,
            host_memory: Budget::new(64 << 30),
            flow: Flow::new(),
            random: Mutex::new(fastrand::Rng::with_seed(HARNESS.seed)),
            signals: Table::new(Code::InvalidSignal),
            queues: Table::new(Code::InvalidQueue),
            doorbells: Table::new(Code::InvalidSignal),
            readers: Table::new(Code::InvalidReader),
            executables: Table::new(Code::InvalidExecutable),
            symbols: Table::new(Code::InvalidSymbol),
            allocations: Table::new(Code::InvalidAllocation),
            references,
            locks,
            event_handlers,
            engines,
            copies_are_timed,
            is_stopped,
            copies,
            faults,
        }
    }

    pub fn gpu(&self, agent: Handle) -> Result<&Gpu> {
        let found = self.gpus.iter().find(|gpu| gpu.handle == agent);
        found.ok_or_else(|| Code::InvalidAgent.because(format!("{agent:#x} is not a GPU")))
    }

    /// `None` for the CPU.
    pub fn agent(&self, agent: Handle) -> Result<Option<&Gpu>> {
        (agent != CPU).then(|| self.gpu(agent)).transpose()
    }

    /// A pool, with the GPU that it belongs to.
    pub fn pool(&self, handle: Handle) -> Result<(Pool, Option<&Gpu>)> {
        let agent = handle & !0xff;
        let pool = Pool::all_of(agent).iter().find(|&&pool| agent + pool as u64 == handle);
        pool.copied()
            .zip(self.agent(agent).ok())
            .ok_or_else(|| Code::InvalidPool.because(format!("{handle:#x} is not a pool")))
    }

    /// As on hardware, the process ends unless a handler takes the event.
    pub fn memory_fault(&self, gpu: &Gpu, fault: &Fault) {
        HARNESS.complain(format_args!("memory fault on GPU {}: {fault}", gpu.number));
        self.faults.fetch_add(1, Relaxed);
        if self.is_stopped.swap(true, Relaxed) {
            return;
        }
        let is_present = self.space.find(fault.address).is_some() && fault.message.contains("read-only");
        let reason =
            if is_present { HSA_AMD_MEMORY_FAULT_READ_ONLY } else { HSA_AMD_MEMORY_FAULT_PAGE_NOT_PRESENT };
        let event = Event {
            event_type: HSA_AMD_GPU_MEMORY_FAULT_EVENT,
            agent: gpu.handle,
            address: fault.address & !0xfff,
            reasons: reason as u32,
        };
        let handlers = self.event_handlers.lock().unwrap().clone();
        // SAFETY: each handler was registered with its data.
        let takers = handlers
            .into_iter()
            .filter(|&(handler, data)| unsafe { handler(&event, data as _) } == HSA_STATUS_SUCCESS);
        if takers.count() == 0 {
            HARNESS.abort(format_args!("no handler took the memory fault"));
        }
    }

    /// Every figure that tests can ask for, by name.
    pub fn counters(&self) -> [(&'static str, u64); 14] {
        let allocations = self.space.allocations();
        let of_kind = |kind: Kind| allocations.iter().filter(move |allocation| allocation.kind == kind);
        [
            ("calls", HARNESS.calls(None)),
            ("references", self.references.load(Relaxed)),
            ("device_allocations", of_kind(Kind::Device).count() as u64),
            ("device_bytes", of_kind(Kind::Device).map(|allocation| allocation.len).sum()),
            ("pinned_allocations", of_kind(Kind::Pinned).count() as u64),
            ("locks", self.locks.lock().unwrap().len() as u64),
            ("executables", self.executables.count()),
            ("readers", self.readers.count()),
            ("queues", self.queues.count()),
            ("signals", self.signals.count()),
            ("in_flight", self.flow.unfinished()),
            ("copies", self.copies.load(Relaxed)),
            ("kernel_overlaps", self.flow.kernel_overlaps.load(Relaxed)),
            ("faults", self.faults.load(Relaxed)),
        ]
    }
}
