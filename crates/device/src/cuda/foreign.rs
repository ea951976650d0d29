//! The handles and streams that a program gives to CUDA libraries.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use super::api::*;
use super::gpu::Gpu;
use crate::NativeHandle::{Integer, Pointer};
use crate::{Fence, ForeignQueue, Identity, MemoryKind, Native, Result};

pub fn natives(gpu: &Gpu) -> Result<Vec<Native>> {
    // Clang drops `prefer_type`, so users of the driver API get the first too, and need the context.
    let runtime_api = Native {
        runtime: Identity { number: 1, name: c"cuda" },
        vendor: Identity { number: 11, name: c"nvidia" },
        platform: None,
        device: Some(Integer(gpu.ordinal as isize, c"int")),
        context: Some(Pointer(gpu.context()?, c"CUcontext")),
        queue_type: c"cudaStream_t",
    };
    let driver_api = Native {
        runtime: Identity { number: 2, name: c"cuda_driver" },
        device: Some(Integer(gpu.ordinal as isize, c"CUdevice")),
        queue_type: c"CUstream",
        ..runtime_api
    };
    Ok(vec![runtime_api, driver_api])
}

pub struct ForeignStream {
    gpu: Arc<Gpu>,
    handle: Handle,
    /// Made on first use, with the number of holds so far.
    gate: Mutex<Option<(Arc<Gate>, u32)>>,
}

/// A counter in pinned memory. A stream is held by making it wait for a value. A host function could
/// hold it too, but would hold up the driver's one thread for all host functions.
struct Gate {
    gpu: Arc<Gpu>,
    address: u64,
}

struct StreamFence {
    gpu: Arc<Gpu>,
    event: Handle,
    /// The value that lets the stream go on.
    hold: Option<(Arc<Gate>, u32)>,
}

impl ForeignStream {
    pub fn new(gpu: Arc<Gpu>) -> Result<Self> {
        Ok(Self { handle: gpu.create_stream()?, gpu, gate: Mutex::default() })
    }
}

impl ForeignQueue for ForeignStream {
    fn address(&self) -> usize {
        self.handle
    }

    fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is this value's own.
        self.gpu.within(|driver| unsafe { call!(driver, cuStreamSynchronize(self.handle)) })
    }

    fn fence(&self, holds: bool) -> Result<Box<dyn Fence>> {
        let (mut gate, mut event) = (self.gate.lock().unwrap(), 0);
        self.gpu.within(|driver| {
            // SAFETY: the call fills in the handle.
            unsafe { call!(driver, cuEventCreate(&mut event, CU_EVENT_DISABLE_TIMING))? };
            let mut fence = StreamFence { gpu: Arc::clone(&self.gpu), event, hold: None };
            // SAFETY: both handles are alive.
            unsafe { call!(driver, cuEventRecord(event, self.handle))? };
            if holds {
                let (gate, count) = match &mut *gate {
                    Some(made) => made,
                    none => none.insert((Arc::new(Gate::new(&self.gpu)?), 0)),
                };
                *count += 1;
                self.gpu.hold();
                fence.hold = Some((Arc::clone(gate), *count));
                // SAFETY: the stream keeps the gate until it is destroyed, and is drained before that.
                unsafe {
                    call!(
                        driver,
                        cuStreamWaitValue32_v2(self.handle, gate.address, *count, CU_STREAM_WAIT_VALUE_GEQ)
                    )?
                };
            }
            Ok(Box::new(fence) as _)
        })
    }
}

impl Drop for ForeignStream {
    fn drop(&mut self) {
        // Either call fails only if the context is lost, and the stream with it.
        let _ = self.synchronize();
        // SAFETY: the stream is this value's own.
        let _ = self.gpu.within(|driver| unsafe { call!(driver, cuStreamDestroy_v2(self.handle)) });
    }
}

impl Gate {
    fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        let gate = Self { gpu: Arc::clone(gpu), address: gpu.allocate(MemoryKind::Host, size_of::<u32>())? };
        gate.counter().store(0, Ordering::SeqCst);
        Ok(gate)
    }

    fn counter(&self) -> &AtomicU32 {
        // SAFETY: pinned memory is the host's, and this lives as long as the gate.
        unsafe { AtomicU32::from_ptr(self.address as *mut u32) }
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        // SAFETY: the stream that waited on it has been drained.
        unsafe { self.gpu.free(MemoryKind::Host, self.address) }
    }
}

impl Fence for StreamFence {
    fn wait(&self) -> Result<()> {
        // SAFETY: the event is this value's own.
        self.gpu.within(|driver| unsafe { call!(driver, cuEventSynchronize(self.event)) })
    }
}

impl Drop for StreamFence {
    fn drop(&mut self) {
        if let Some((gate, value)) = &self.hold {
            gate.counter().fetch_max(*value, Ordering::SeqCst);
            self.gpu.let_go();
        }
        // SAFETY: the event is this value's own.
        let _ = self.gpu.within(|driver| unsafe { call!(driver, cuEventDestroy_v2(self.event)) });
    }
}
