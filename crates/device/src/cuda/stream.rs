//! A CUDA stream as a lane's queue.

use std::ffi::c_int;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::api::*;
use super::gpu::Gpu;
use crate::staging::marks::Probe;
use crate::staging::{Marker, Queue, Rows};
use crate::{DeviceAddress, Launch, MemoryKind, Result, Route};

/// A kernel must opt in to more shared memory than this, its own variables included.
const USUAL_SHARED_BYTES: u32 = 48 << 10;

pub struct Stream {
    gpu: Arc<Gpu>,
    handle: Handle,
    shared_bytes_per_team: u32,
    /// One for each [`Marker`] and one for the probe, made on first use.
    events: [Handle; 5],
}

/// Calls the driver for this stream.
macro_rules! enqueue {
    ($stream:expr, $name:ident($($argument:expr),*)) => {
        // SAFETY: the handles are this stream's own, and the lane vouches for the ranges.
        $stream.gpu.on_stream(stringify!($name), |driver| unsafe { (driver.$name)($($argument),*) })
    };
}

impl Stream {
    pub fn new(gpu: Arc<Gpu>, shared_bytes_per_team: u32) -> Result<Self> {
        let handle = gpu.create_stream()?;
        Ok(Self { gpu, handle, shared_bytes_per_team, events: [0; 5] })
    }

    fn event(&mut self, marker: Marker) -> Result<Handle> {
        match marker {
            Marker::Half(half) => self.event_at(half, CU_EVENT_DISABLE_TIMING),
            Marker::Start => self.event_at(2, CU_EVENT_DEFAULT),
            Marker::Stop => self.event_at(3, CU_EVENT_DEFAULT),
        }
    }

    fn event_at(&mut self, index: usize, flags: c_int) -> Result<Handle> {
        let event = &mut self.events[index];
        if *event == 0 {
            // SAFETY: the call fills in the handle.
            let create = |driver: &Driver| unsafe { call!(driver, cuEventCreate(event, flags)) };
            self.gpu.within(create)?;
        }
        Ok(*event)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: the handles are this stream's own.
        let _ = self.gpu.within(|driver| unsafe {
            self.events
                .iter()
                .filter(|&&event| event != 0)
                .for_each(|&event| _ = (driver.cuEventDestroy_v2)(event));
            call!(driver, cuStreamDestroy_v2(self.handle))
        });
    }
}

impl Queue for Stream {
    fn allocate_pinned(&mut self, bytes: usize) -> Result<usize> {
        self.gpu.allocate(MemoryKind::Host, bytes).map(|address| address as usize)
    }

    fn free_pinned(&mut self, address: usize) {
        // SAFETY: the lane frees its own memory, which no work uses.
        unsafe { self.gpu.free(MemoryKind::Host, address as u64) }
    }

    fn is_pinned(&mut self, host: Range<usize>) -> bool {
        let found = self.gpu.attributes(host.start as u64).unwrap_or_default();
        found.memory_type != 0 && found.start <= host.start && host.end <= found.start + found.bytes
    }

    fn allocation(&self, address: DeviceAddress) -> Option<Range<DeviceAddress>> {
        self.gpu.allocations.containing(address)
    }

    fn copy(&mut self, route: Route, to: u64, from: u64, bytes: usize) -> Result<()> {
        match route {
            Route::HostToDevice => enqueue!(self, cuMemcpyHtoDAsync_v2(to, from, bytes, self.handle)),
            Route::DeviceToHost => enqueue!(self, cuMemcpyDtoHAsync_v2(to, from, bytes, self.handle)),
            Route::DeviceToDevice => {
                self.gpu.reach(from)?;
                enqueue!(self, cuMemcpyAsync(to, from, bytes, self.handle))
            }
        }
    }

    fn copy_rows(&mut self, route: Route, to: u64, from: u64, Rows { width, rows }: Rows) -> Result<()> {
        let side = |address, pitch, is_host| match is_host {
            true => Side2d { memory_type: CU_MEMORYTYPE_HOST, host: address, pitch, ..Side2d::default() },
            false => {
                Side2d { memory_type: CU_MEMORYTYPE_UNIFIED, device: address, pitch, ..Side2d::default() }
            }
        };
        if route == Route::DeviceToDevice {
            self.gpu.reach(from)?;
        }
        let copy = Copy2d {
            from: side(from, rows.from_stride, route == Route::HostToDevice),
            to: side(to, rows.to_stride, route == Route::DeviceToHost),
            width,
            height: rows.count,
        };
        match enqueue!(self, cuMemcpy2DAsync_v2(&copy, self.handle)) {
            // Within a GPU, the driver may refuse any pitch that it did not choose itself.
            Err(_) if route == Route::DeviceToDevice => (0..rows.count).try_for_each(|row| {
                self.copy(
                    route,
                    to + (row * rows.to_stride) as u64,
                    from + (row * rows.from_stride) as u64,
                    width,
                )
            }),
            outcome => outcome,
        }
    }

    fn fill(&mut self, to: DeviceAddress, value: u8, bytes: usize) -> Result<()> {
        enqueue!(self, cuMemsetD8Async(to, value, bytes, self.handle))
    }

    fn launch(&mut self, launch: &Launch) -> Result<()> {
        let (kernel, [x, y, z], [i, j, k], shared) =
            (launch.kernel.handle.0 as Handle, launch.teams, launch.threads, launch.shared_bytes);
        let limit = launch.kernel.shared_limit;
        if shared > 0 && shared + (self.shared_bytes_per_team - limit) > USUAL_SHARED_BYTES {
            enqueue!(
                self,
                cuFuncSetAttribute(kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, limit as i32)
            )?;
        }
        if launch.is_cooperative {
            let pointers: Vec<*const u64> = launch.words.iter().map(std::ptr::from_ref).collect();
            return enqueue!(
                self,
                cuLaunchCooperativeKernel(kernel, x, y, z, i, j, k, shared, self.handle, pointers.as_ptr())
            );
        }
        let bytes = size_of_val(&*launch.words) - launch.padding;
        let extra = [
            CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT as usize,
            launch.words.as_ptr() as usize,
            CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT as usize,
            &raw const bytes as usize,
            CU_LAUNCH_PARAM_END_AS_INT as usize,
        ];
        let extra = if bytes == 0 { std::ptr::null() } else { extra.as_ptr() };
        enqueue!(self, cuLaunchKernel(kernel, x, y, z, i, j, k, shared, self.handle, std::ptr::null(), extra))
    }

    fn mark(&mut self, marker: Marker) -> Result<()> {
        let event = self.event(marker)?;
        enqueue!(self, cuEventRecord(event, self.handle))
    }

    fn wait_for(&mut self, marker: Marker) -> Result<()> {
        let event = self.event(marker)?;
        enqueue!(self, cuEventSynchronize(event))
    }

    fn probe(&mut self) -> Result<Probe> {
        /// An error is for the stream's own thread to report.
        unsafe fn is_passed(gpu: usize, event: u64) -> bool {
            // SAFETY: the stream keeps its GPU and its event.
            let query = |driver: &Driver| Ok(unsafe { (driver.cuEventQuery)(event as Handle) });
            // SAFETY: as above.
            unsafe { &*(gpu as *const Gpu) }.within(query) == Ok(CUDA_SUCCESS)
        }
        let event = self.event_at(4, CU_EVENT_DISABLE_TIMING)?;
        enqueue!(self, cuEventRecord(event, self.handle))?;
        Ok(Probe { gpu: Arc::as_ptr(&self.gpu) as usize, marker: event as u64, is_passed })
    }

    fn synchronize(&mut self) -> Result<()> {
        enqueue!(self, cuStreamSynchronize(self.handle))
    }

    fn elapsed(&mut self) -> Result<Duration> {
        let (start, stop) = (self.event(Marker::Start)?, self.event(Marker::Stop)?);
        let mut milliseconds = 0.0_f32;
        let result = &raw mut milliseconds;
        enqueue!(self, cuEventElapsedTime(result, start, stop))?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }
}
