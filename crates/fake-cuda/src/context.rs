//! Primary contexts, and each thread's stack of current ones.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use outboard_gpusim::memory::{Budget, Owner, Rights};
use outboard_gpusim::scheduler::{Queue, Ticket};

use crate::driver::{Driver, Handle};
use crate::error::{Code, Result};
use crate::gpu::Gpu;
use crate::settings::SETTINGS;

thread_local! {
    // With no destructor, it still works in exit handlers, which is where runtimes shut down.
    static STACK: RefCell<ManuallyDrop<Vec<Handle>>> = const { RefCell::new(ManuallyDrop::new(Vec::new())) };
}

/// Gives access to the calling thread's stack of contexts. The last is current.
pub fn with_stack<T>(action: impl FnOnce(&mut Vec<Handle>) -> T) -> T {
    STACK.with_borrow_mut(|stack| action(stack))
}

/// A device's primary context. The handle stays the same through every destruction and revival.
pub struct Primary {
    pub handle: Handle,
    pub gpu: Arc<Gpu>,
    device: usize,
    state: Mutex<PrimaryState>,
}

#[derive(Default)]
pub struct PrimaryState {
    pub retains: u64,
    pub flags: u32,
    pub active: Option<Arc<Context>>,
}

impl Primary {
    pub fn new(device: usize, gpu: Gpu) -> Self {
        Self { handle: Handle::new(), gpu: Arc::new(gpu), device, state: Mutex::default() }
    }

    pub fn state(&self) -> MutexGuard<'_, PrimaryState> {
        self.state.lock().unwrap()
    }

    pub fn retains(&self) -> u64 {
        self.state().retains
    }

    pub fn retain(&self) {
        let mut state = self.state();
        state.retains += 1;
        state.active.get_or_insert_with(|| Arc::new(Context::new(self)));
    }
}

/// One life of a primary context.
pub struct Context {
    pub handle: Handle,
    pub device: usize,
    pub gpu: Arc<Gpu>,
    pub owner: Owner,
    pub legacy_queue: Queue,
    error: OnceLock<Code>,
    state: Mutex<ContextState>,
}

pub struct ContextState {
    pub peers: Vec<Owner>,
    /// Each stream's queue, and whether it synchronises with the legacy stream.
    pub queues: BTreeMap<Queue, bool>,
    pub per_thread_queues: BTreeMap<i32, Queue>,
    pub heap: Arc<Budget>,
    /// The other limits, by the numbers of `CUlimit`.
    pub limits: [u64; 7],
    pub has_used_heap: bool,
    pub has_printed: bool,
}

impl Context {
    fn new(primary: &Primary) -> Self {
        let legacy_queue = Queue(Handle::new().0);
        Self {
            handle: primary.handle,
            device: primary.device,
            gpu: primary.gpu.clone(),
            owner: Owner(Handle::new().0),
            legacy_queue,
            error: OnceLock::new(),
            state: Mutex::new(ContextState {
                peers: Vec::new(),
                queues: BTreeMap::from([(legacy_queue, true)]),
                per_thread_queues: BTreeMap::new(),
                heap: Budget::new(8 << 20),
                limits: [1024, 1 << 20, 0, 2, 2048, 64, 0],
                has_used_heap: false,
                has_printed: false,
            }),
        }
    }

    pub fn state(&self) -> MutexGuard<'_, ContextState> {
        self.state.lock().unwrap()
    }

    /// Makes an error stick. Only the first does.
    pub fn fail(&self, code: Code) {
        let _ = self.error.set(code);
    }

    pub fn error(&self) -> Option<Code> {
        self.error.get().copied()
    }

    pub fn check_health(&self) -> Result<()> {
        self.error().map_or(Ok(()), |code| Err(code.into()))
    }

    pub fn rights(&self) -> Rights {
        let rights = Rights::new(self.owner, self.state().peers.clone());
        // SAFETY: the setting asks for kernels to be trusted with the program's memory.
        if SETTINGS.pageable_access { unsafe { rights.with_any_host_memory() } } else { rights }
    }

    /// The end of the work so far in every stream, or only in those that are blocking.
    pub fn tails(&self, driver: &Driver, only_blocking: bool) -> Vec<Ticket> {
        let state = self.state();
        let queues = state.queues.iter().filter(|&(_, &blocking)| blocking || !only_blocking);
        queues.filter_map(|(&queue, _)| driver.scheduler.tail(queue)).collect()
    }

    /// The driver is allowed to wait for the device before it frees something, and allowed not to.
    pub fn wait_before_freeing(&self, driver: &Driver) {
        if SETTINGS.free_waits {
            driver.scheduler.wait(&self.tails(driver, false));
        }
    }
}

impl Driver {
    pub fn primary_of(&self, handle: Handle) -> Result<&Primary> {
        let found = self.primaries.iter().find(|primary| primary.handle == handle);
        found.ok_or_else(|| Code::InvalidContext.because(format!("{handle} is not a context")))
    }

    /// A context that is named in a call.
    pub fn context(&self, handle: Handle) -> Result<Arc<Context>> {
        let active = self.primary_of(handle)?.state().active.clone();
        active.ok_or_else(|| Code::InvalidContext.because(format!("the context {handle} is destroyed")))
    }

    pub fn current_primary(&self) -> Result<&Primary> {
        let handle = with_stack(|stack| stack.last().copied());
        self.primary_of(
            handle.ok_or_else(|| Code::InvalidContext.because("this thread has no current context"))?,
        )
    }

    /// The current context, if it is fit for use.
    pub fn current(&self) -> Result<Arc<Context>> {
        let active = self.current_primary()?.state().active.clone();
        let context = active.ok_or_else(|| Code::ContextIsDestroyed.because("it was released or reset"))?;
        context.check_health().map(|()| context)
    }

    /// LLVM counts on the driver to find the context from a handle, which no document promises.
    pub fn expect_current(&self, context: &Context) -> Result<()> {
        let is_fine = !SETTINGS.strict_context || self.current()?.owner == context.owner;
        Code::InvalidContext.unless(is_fine, "the handle's context must be current")
    }

    pub fn context_owning(&self, owner: Owner) -> Option<Arc<Context>> {
        let mut active = self.primaries.iter().filter_map(|primary| primary.state().active.clone());
        active.find(|context| context.owner == owner)
    }
}
