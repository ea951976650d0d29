//! The state that `cuInit` creates, and the handles into it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use outboard_gpusim::memory::{AddressSpace, Kind};
use outboard_gpusim::scheduler::Scheduler;

use crate::context::{Context, Primary};
use crate::error::{Code, Result};
use crate::gpu::Gpu;
use crate::program::{Function, Program};
use crate::settings::HARNESS;
use crate::stream::{Event, Stream};

/// What the API passes as an opaque pointer. A value is never used twice, so a stale one is caught.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub struct Handle(pub u64);

impl Handle {
    pub const NULL: Self = Self(0);

    pub fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0x1000);
        Self(NEXT.fetch_add(0x10, Relaxed))
    }
}

impl std::fmt::Display for Handle {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

/// The live objects of one kind, each with its context.
pub struct Table<T> {
    noun: &'static str,
    live: Mutex<BTreeMap<Handle, Entry<T>>>,
}

type Entry<T> = (Arc<Context>, Arc<T>);

impl<T> Table<T> {
    fn new(noun: &'static str) -> Self {
        Self { noun, live: Mutex::default() }
    }

    pub fn insert(&self, handle: Handle, context: &Arc<Context>, object: T) -> Handle {
        self.live.lock().unwrap().insert(handle, (context.clone(), Arc::new(object)));
        handle
    }

    pub fn peek(&self, handle: Handle) -> Option<Entry<T>> {
        self.live.lock().unwrap().get(&handle).cloned()
    }

    /// Fails as well if the object's context has had a fault.
    pub fn get(&self, handle: Handle) -> Result<Arc<T>> {
        let stale = || Code::InvalidHandle.because(format!("{handle} is not a live {}", self.noun));
        let (context, object) = self.peek(handle).ok_or_else(stale)?;
        context.check_health().map(|()| object)
    }

    pub fn remove(&self, handle: Handle) -> Result<Arc<T>> {
        let object = self.get(handle)?;
        self.live.lock().unwrap().remove(&handle);
        Ok(object)
    }

    pub fn remove_where(&self, doomed: impl Fn(&Arc<Context>, &T) -> bool) {
        self.live.lock().unwrap().retain(|_, (context, object)| !doomed(context, object));
    }

    fn len(&self) -> u64 {
        self.live.lock().unwrap().len() as u64
    }
}

/// Events worth counting that leave nothing behind.
#[derive(Default)]
pub struct Tally {
    pub overlaps: AtomicU64,
    pub kernel_overlaps: AtomicU64,
    pub faults: AtomicU64,
    /// Objects that were still live when their context was destroyed.
    pub abandoned: AtomicU64,
}

pub struct Driver {
    pub space: Arc<AddressSpace>,
    pub scheduler: Arc<Scheduler>,
    pub random: Mutex<fastrand::Rng>,
    pub primaries: Vec<Primary>,
    pub streams: Table<Stream>,
    pub events: Table<Event>,
    pub programs: Table<Program>,
    pub functions: Table<Function>,
    pub tally: Tally,
}

static DRIVER: OnceLock<std::result::Result<Driver, Code>> = OnceLock::new();

impl Driver {
    pub fn initialize() -> Result<()> {
        DRIVER.get_or_init(Self::new).as_ref().map(drop).map_err(|&code| code.into())
    }

    pub fn get() -> Option<&'static Self> {
        DRIVER.get()?.as_ref().ok()
    }

    fn new() -> std::result::Result<Self, Code> {
        let gpus = Gpu::visible().ok_or(Code::InvalidDevice)?;
        if gpus.is_empty() {
            return Err(Code::NoDevice);
        }
        outboard_gpusim::harness::end_at_exit();
        Ok(Self {
            space: AddressSpace::new().map_err(|_| Code::OutOfMemory)?,
            scheduler: Scheduler::new(HARNESS.seed, HARNESS.patience),
            random: Mutex::new(fastrand::Rng::with_seed(HARNESS.seed)),
            primaries: gpus.into_iter().enumerate().map(|(device, gpu)| Primary::new(device, gpu)).collect(),
            streams: Table::new("stream"),
            events: Table::new("event"),
            programs: Table::new("module"),
            functions: Table::new("function"),
            tally: Tally::default(),
        })
    }

    pub fn primary(&self, device: i32) -> Result<&Primary> {
        let missing = || Code::InvalidDevice.because(format!("there is no device {device}"));
        self.primaries.get(device as usize).ok_or_else(missing)
    }

    /// Ends all that belongs to a context. Its unfinished work is dropped.
    pub fn destroy(&self, context: &Arc<Context>) {
        context.wait_before_freeing(self);
        context.fail(Code::ContextIsDestroyed);
        let objects = || self.streams.len() + self.events.len() + self.programs.len();
        let before = objects();
        let is_it = |other: &Arc<Context>| Arc::ptr_eq(context, other);
        self.streams.remove_where(|owner, _| is_it(owner));
        self.events.remove_where(|owner, _| is_it(owner));
        self.functions.remove_where(|owner, _| is_it(owner));
        self.programs.remove_where(|owner, _| is_it(owner));
        let mut abandoned = before.saturating_sub(objects());
        for allocation in
            self.space.allocations().iter().filter(|allocation| allocation.owner == context.owner)
        {
            abandoned += u64::from(!matches!(allocation.kind, Kind::Heap | Kind::Variable { .. }));
            self.space.free(allocation);
        }
        self.tally.abandoned.fetch_add(abandoned, Relaxed);
    }

    /// Every figure that tests can ask for, by name.
    pub fn counters(&self) -> [(&'static str, u64); 16] {
        let allocations = self.space.allocations();
        let of_kind =
            |test: fn(Kind) -> bool| allocations.iter().filter(move |allocation| test(allocation.kind));
        [
            ("calls", HARNESS.calls(None)),
            ("context_retains", self.primaries.iter().map(Primary::retains).sum()),
            ("device_allocations", of_kind(|kind| kind == Kind::Device).count() as u64),
            ("device_bytes", of_kind(|kind| kind == Kind::Device).map(|allocation| allocation.len).sum()),
            ("managed_allocations", of_kind(|kind| kind == Kind::Managed).count() as u64),
            ("pinned_allocations", of_kind(|kind| kind == Kind::Pinned).count() as u64),
            ("registered_ranges", of_kind(|kind| matches!(kind, Kind::Registered { .. })).count() as u64),
            ("heap_blocks", of_kind(|kind| kind == Kind::Heap).count() as u64),
            ("modules", self.programs.len()),
            ("streams", self.streams.len()),
            ("events", self.events.len()),
            ("abandoned", self.tally.abandoned.load(Relaxed)),
            ("overlaps", self.tally.overlaps.load(Relaxed)),
            ("kernel_overlaps", self.tally.kernel_overlaps.load(Relaxed)),
            ("instructions", outboard_gpusim::Execution::instructions_so_far()),
            ("faults", self.tally.faults.load(Relaxed)),
        ]
    }
}
