//! One GPU's primary context, which CUDA libraries in the same program share.
//!
//! Its flags are left alone and it is never reset. A context that the program has made current stays so.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::{Mutex, OnceLock};

use super::CudaBackend;
use super::api::*;
use crate::staging::Ranges;
use crate::{DeviceAddress, DeviceError, MemoryKind, Result};

thread_local! {
    /// The context that this thread last worked with, and the one that Outboard last made current.
    static LAST: Cell<(Handle, Handle)> = const { Cell::new((0, 0)) };
}

pub struct Gpu {
    pub driver: &'static Driver,
    pub ordinal: c_int,
    pub allocations: Ranges,
    settings: CudaBackend,
    context: OnceLock<Handle>,
    /// The contexts for which direct access has been asked.
    peers: Mutex<Vec<Handle>>,
    holds: Mutex<Holds>,
    heap: OnceLock<()>,
}

type Release = Box<dyn FnOnce(&Driver) -> Result<()> + Send>;

/// How many foreign streams are held, and what waits for the last to be let go.
#[derive(Default)]
struct Holds {
    count: usize,
    postponed: Vec<Release>,
}

/// What the driver knows of an address. All is 0 for ordinary host memory.
#[derive(Default)]
pub struct Attributes {
    pub context: Handle,
    pub memory_type: c_int,
    pub start: usize,
    pub bytes: usize,
}

impl Gpu {
    pub fn new(driver: &'static Driver, ordinal: c_int, settings: CudaBackend) -> Self {
        let (allocations, context, peers, holds, heap) = Default::default();
        Self { driver, ordinal, allocations, settings, context, peers, holds, heap }
    }

    /// A context takes time and memory, so only a GPU that is used gets one.
    #[inline]
    pub fn context(&self) -> Result<Handle> {
        self.context.get().copied().map_or_else(|| self.retain(), Ok)
    }

    #[cold]
    fn retain(&self) -> Result<Handle> {
        let mut context = 0;
        // SAFETY: the call fills in the handle.
        unsafe { call!(self.driver, cuDevicePrimaryCtxRetain(&mut context, self.ordinal))? };
        self.set_limit(context, CU_LIMIT_STACK_SIZE, self.settings.stack_bytes, "LIBOMPTARGET_STACK_SIZE")?;
        Ok(*self.context.get_or_init(|| context))
    }

    /// Sizes the driver's heap, which can be done only until a kernel has used it.
    pub fn prepare_heap(&self) -> Result<()> {
        if self.heap.get().is_none() {
            let bytes = self.settings.heap_bytes;
            self.set_limit(self.context()?, CU_LIMIT_MALLOC_HEAP_SIZE, bytes, "LIBOMPTARGET_HEAP_SIZE")?;
            self.heap.get_or_init(|| ());
        }
        Ok(())
    }

    fn set_limit(&self, context: Handle, limit: c_int, bytes: Option<usize>, setting: &str) -> Result<()> {
        let Some(bytes) = bytes else { return Ok(()) };
        // SAFETY: the context is current.
        self.pushed(context, || unsafe { call!(self.driver, cuCtxSetLimit(limit, bytes)) }).map_err(|cause| {
            DeviceError::Failed(format!(
                "the driver refuses {setting} of {bytes} bytes: {cause}\nLower it, or unset it."
            ))
        })
    }

    fn pushed<T>(&self, context: Handle, work: impl FnOnce() -> Result<T>) -> Result<T> {
        // SAFETY: the context is retained, and the push is undone.
        unsafe {
            call!(self.driver, cuCtxPushCurrent_v2(context))?;
            let outcome = work();
            // What the work has made must reach its owner. A lost context fails the next call too.
            (self.driver.cuCtxPopCurrent_v2)(&mut 0);
            outcome
        }
    }

    /// Runs calls that act on the current context.
    pub fn within<T>(&self, work: impl FnOnce(&Driver) -> Result<T>) -> Result<T> {
        self.pushed(self.context()?, || work(self.driver))
    }

    /// Makes a call that names a stream or an event. In a steady state that is the only call made: the
    /// context is taken to be current still, and is pushed only if the driver says otherwise.
    #[inline]
    pub fn on_stream(&self, function: &str, call: impl Fn(&Driver) -> Status) -> Result<()> {
        let context = self.context()?;
        if LAST.get().0 != context {
            self.adopt(context)?;
        }
        match call(self.driver) {
            CUDA_ERROR_INVALID_CONTEXT | CUDA_ERROR_INVALID_HANDLE => {
                self.within(|driver| driver.check(function, call(driver)))
            }
            status => self.driver.check(function, status),
        }
    }

    #[cold]
    fn adopt(&self, context: Handle) -> Result<()> {
        let (mut current, (_, mut own)) = (0, LAST.get());
        // SAFETY: the first call fills in the handle, and the second is given a retained context.
        unsafe {
            call!(self.driver, cuCtxGetCurrent(&mut current))?;
            if current == 0 || current == own {
                call!(self.driver, cuCtxSetCurrent(context))?;
                own = context;
            }
        }
        LAST.set((context, own));
        Ok(())
    }

    pub fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<DeviceAddress> {
        let mut address = 0;
        // SAFETY: each call fills in the address.
        self.within(|driver| unsafe {
            match kind {
                MemoryKind::Device => call!(driver, cuMemAlloc_v2(&mut address, bytes)),
                MemoryKind::Host => {
                    call!(driver, cuMemHostAlloc(&mut address, bytes, CU_MEMHOSTALLOC_PORTABLE))
                }
                MemoryKind::Shared => {
                    call!(driver, cuMemAllocManaged(&mut address, bytes, CU_MEM_ATTACH_GLOBAL))
                }
            }
        })?;
        self.allocations.insert(address, bytes);
        Ok(address)
    }

    pub fn create_stream(&self) -> Result<Handle> {
        let mut handle = 0;
        // SAFETY: the call fills in the handle.
        self.within(|driver| unsafe { call!(driver, cuStreamCreate(&mut handle, CU_STREAM_NON_BLOCKING)) })?;
        Ok(handle)
    }

    /// Gives something back to the driver. That may wait for every stream, so it is put off while one is
    /// held, perhaps for this very thread. It fails only if the context is lost, and all else with it.
    pub fn release(&self, call: impl FnOnce(&Driver) -> Result<()> + Send + 'static) {
        let mut holds = self.holds.lock().unwrap();
        if holds.count > 0 {
            holds.postponed.push(Box::new(call));
        } else {
            let _ = self.within(call);
        }
    }

    pub fn hold(&self) {
        self.holds.lock().unwrap().count += 1;
    }

    pub fn let_go(&self) {
        let mut holds = self.holds.lock().unwrap();
        holds.count -= 1;
        if holds.count == 0 {
            holds.postponed.drain(..).for_each(|call| _ = self.within(call));
        }
    }

    /// # Safety
    /// The arguments are those of one `allocate`, and no work uses the memory.
    pub unsafe fn free(&self, kind: MemoryKind, address: DeviceAddress) {
        self.allocations.remove(address);
        // SAFETY: passed on from the caller.
        self.release(move |driver| unsafe {
            if kind == MemoryKind::Host {
                call!(driver, cuMemFreeHost(address))
            } else {
                call!(driver, cuMemFree_v2(address))
            }
        });
    }

    pub fn attributes(&self, address: u64) -> Result<Attributes> {
        let mut found = Attributes::default();
        let asked = [
            CU_POINTER_ATTRIBUTE_CONTEXT,
            CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
            CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        ];
        let places = [
            (&raw mut found.context).cast(),
            (&raw mut found.memory_type).cast(),
            (&raw mut found.start).cast(),
            (&raw mut found.bytes).cast(),
        ];
        // SAFETY: each place has its attribute's type.
        self.on_stream("cuPointerGetAttributes", |driver| unsafe {
            (driver.cuPointerGetAttributes)(4, asked.as_ptr(), places.as_ptr(), address)
        })?;
        Ok(found)
    }

    /// Opens a direct path to the GPU that owns an address. Without one, the driver copies through the host.
    pub fn reach(&self, address: DeviceAddress) -> Result<()> {
        if self.allocations.containing(address).is_some() {
            return Ok(());
        }
        let (owner, own) = (self.attributes(address)?.context, self.context()?);
        let mut peers = self.peers.lock().unwrap();
        if owner != 0 && owner != own && !peers.contains(&owner) {
            peers.push(owner);
            // SAFETY: the driver has just named that context.
            let _ = self.within(|driver| unsafe { call!(driver, cuCtxEnablePeerAccess(owner, 0)) });
        }
        Ok(())
    }
}
