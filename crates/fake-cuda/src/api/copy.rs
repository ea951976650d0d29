//! Copies. Each finishes as late as the documentation allows.

use std::task::Poll;

use outboard_gpusim::memory::{Extent, Kind, Pitch, Region, Rights};
use outboard_gpusim::scheduler::Class;

use super::{Status, detailed_call, required};
use crate::driver::{Driver, Handle};
use crate::error::{Code, Result};
use crate::gpu::MAX_PITCH;
use crate::settings::SETTINGS;

pub const HOST_MEMORY: u32 = 1;
pub const DEVICE_MEMORY: u32 = 2;
const ARRAY_MEMORY: u32 = 3;
const UNIFIED_MEMORY: u32 = 4;
const PITCH_ALIGNMENT: u64 = 512;

pub fn is_on_host(kind: Kind) -> bool {
    matches!(kind, Kind::Pinned | Kind::Registered { .. })
}

/// One end of a copy, as the caller describes it.
#[derive(Clone, Copy)]
pub struct End {
    pub memory_type: u32,
    pub address: u64,
    pub pitch: Pitch,
}

impl End {
    fn linear(memory_type: u32, address: u64) -> Self {
        Self { memory_type, address, pitch: Pitch::default() }
    }

    /// # Safety
    /// An end in pageable memory must be valid for `extent` while the region is used.
    pub unsafe fn region(self, driver: &Driver, extent: Extent, written: bool) -> Result<Region> {
        let Self { memory_type, address, pitch } = self;
        let may_be_pageable =
            memory_type != DEVICE_MEMORY && address != 0 && !driver.space.is_device_address(address);
        let refusal = match driver.space.find(address).map(|allocation| allocation.kind) {
            // SAFETY: the caller vouches for it.
            None if may_be_pageable => return Ok(unsafe { Region::pageable(address, extent, pitch) }),
            Some(Kind::Heap) => "is from malloc in a kernel, which only kernels may use",
            Some(Kind::Registered { read_only: true }) if written => "is registered as read-only",
            Some(kind) if memory_type == HOST_MEMORY && !kind.is_host_visible() => "is not host memory",
            _ => {
                let region = Region::allocated(&driver.space, address, extent, pitch);
                return region.map_err(|fault| Code::InvalidValue.because(fault));
            }
        };
        Err(Code::InvalidValue.because(format!("{address:#x} {refusal}")))
    }
}

struct Transfer {
    to: End,
    from: End,
    extent: Extent,
    /// `None` for the calls that are not `Async`.
    stream: Option<Handle>,
}

impl Transfer {
    /// # Safety
    /// Ends in pageable memory must be valid until this returns.
    unsafe fn start(self, driver: &'static Driver) -> Result<()> {
        driver.current()?;
        let stream = driver.stream(self.stream.unwrap_or(Handle::NULL))?;
        if self.extent.is_empty() {
            return Ok(());
        }
        // SAFETY: a pageable source is read, and a pageable target waited for, before returning.
        let (to, mut from) = unsafe {
            (self.to.region(driver, self.extent, true)?, self.from.region(driver, self.extent, false)?)
        };
        let kinds = [&to, &from].map(|region| region.allocation().map(|allocation| allocation.kind));
        // Within a device, only the pitches that `cuMemAllocPitch` gives are promised to work.
        let is_odd = !(self.to.pitch.row | self.from.pitch.row).is_multiple_of(PITCH_ALIGNMENT);
        if is_odd && kinds == [Some(Kind::Device); 2] {
            return Err(Code::InvalidValue.into());
        }
        let waits = match kinds {
            [None, _] => true,
            [Some(to), from] if is_on_host(to) && from.is_none_or(is_on_host) => true,
            [Some(to), Some(from)] => self.stream.is_none() && (is_on_host(to) || is_on_host(from)),
            [Some(_), None] => false,
        };
        if !waits && kinds[1].is_none() {
            if self.stream.is_none() {
                driver.wait(&stream.context, &stream.outstanding(driver))?;
            }
            from = from.snapshot().map_err(|fault| Code::InvalidValue.because(fault))?;
        }
        let ticket = stream.submit(driver, Class::Transfer, move || Poll::Ready(to.copy_from(&from)))?;
        if waits { driver.wait(&stream.context, &[ticket]) } else { Ok(()) }
    }
}

/// Defines a linear copy: its exported name, its name in the log, and the kinds of its two ends.
macro_rules! linear_copy {
    ($symbol:ident, $name:literal, $to:ident, $from:ident $(, $stream:ident)?) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $symbol(to: u64, from: u64, bytes: u64 $(, $stream: Handle)?) -> Status {
            let stream = None$(.or(Some($stream)))?;
            let (to, from) = (End::linear($to, to), End::linear($from, from));
            let details = format_args!(" stream={} bytes={bytes}", stream.unwrap_or(Handle::NULL));
            // SAFETY: the caller provides `bytes` bytes at each end.
            detailed_call($name, details, |driver| unsafe {
                Transfer { to, from, extent: Extent::linear(bytes), stream }.start(driver)
            })
        }
    };
}

linear_copy!(cuMemcpyAsync, "cuMemcpyAsync", UNIFIED_MEMORY, UNIFIED_MEMORY, stream);
linear_copy!(cuMemcpyHtoDAsync_v2, "cuMemcpyHtoDAsync", DEVICE_MEMORY, HOST_MEMORY, stream);
linear_copy!(cuMemcpyDtoHAsync_v2, "cuMemcpyDtoHAsync", HOST_MEMORY, DEVICE_MEMORY, stream);
linear_copy!(cuMemcpyDtoDAsync_v2, "cuMemcpyDtoDAsync", DEVICE_MEMORY, DEVICE_MEMORY, stream);
linear_copy!(cuMemcpyHtoD_v2, "cuMemcpyHtoD", DEVICE_MEMORY, HOST_MEMORY);
linear_copy!(cuMemcpyDtoH_v2, "cuMemcpyDtoH", HOST_MEMORY, DEVICE_MEMORY);

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyPeerAsync(
    to: u64,
    to_context: Handle,
    from: u64,
    from_context: Handle,
    bytes: u64,
    stream: Handle,
) -> Status {
    detailed_call("cuMemcpyPeerAsync", format_args!(" stream={stream} bytes={bytes}"), |driver| {
        let end = |address, context| {
            let rights = Rights::new(driver.context(context)?.owner, Vec::new());
            let is_own = driver.space.find(address).is_none_or(|allocation| rights.allow(&allocation));
            // LLVM swaps the two contexts, so the real driver must go by the addresses.
            Code::InvalidValue.unless(
                is_own || !SETTINGS.strict_context,
                "each address must be from the context named with it",
            )?;
            Result::Ok(End::linear(DEVICE_MEMORY, address))
        };
        let (to, from) = (end(to, to_context)?, end(from, from_context)?);
        // SAFETY: neither end can be pageable.
        unsafe { Transfer { to, from, extent: Extent::linear(bytes), stream: Some(stream) }.start(driver) }
    })
}

/// Half of `CUDA_MEMCPY2D`.
#[repr(C)]
struct Side2D {
    x: u64,
    y: u64,
    location: Location,
    pitch: u64,
}

/// Half of `CUDA_MEMCPY3D`.
#[repr(C)]
struct Side3D {
    origin: [u64; 3],
    level_of_detail: u64,
    location: Location,
    reserved: u64,
    pitch: u64,
    height: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Location {
    memory_type: u32,
    host: u64,
    device: u64,
    array: u64,
}

#[repr(C)]
struct Request<Side, const RANK: usize> {
    from: Side,
    to: Side,
    extent: [u64; RANK],
}

impl Side2D {
    fn widened(&self) -> Side3D {
        let Self { x, y, location, pitch } = *self;
        Side3D { origin: [x, y, 0], level_of_detail: 0, location, reserved: 0, pitch, height: 0 }
    }
}

impl Side3D {
    fn end(&self, extent: Extent) -> Result<End> {
        let Self { origin: [x, y, z], location, pitch, height, .. } = *self;
        let base = match location.memory_type {
            HOST_MEMORY => location.host,
            DEVICE_MEMORY | UNIFIED_MEMORY => location.device,
            ARRAY_MEMORY => return Err(Code::NotSupported.because("the test driver has no arrays")),
            _ => return Err(Code::InvalidValue.because("a memory type is unknown")),
        };
        let check = |condition, rule| Code::InvalidValue.unless(condition, rule);
        check(self.level_of_detail == 0 && self.reserved == 0, "the LOD and reserved fields must be 0")?;
        check(pitch <= MAX_PITCH.into(), "a pitch is above the device's maximum")?;
        let is_layered = extent.layers > 1 || z > 0;
        let pitch_counts = pitch != 0 || extent.rows > 1 || y > 0 || is_layered;
        check(
            !pitch_counts || pitch >= extent.width.saturating_add(x),
            "a pitch must cover x and the width",
        )?;
        let height_counts = height != 0 || is_layered;
        check(
            !height_counts || height >= extent.rows.saturating_add(y),
            "a height must cover y and the rows",
        )?;
        let offset = z.saturating_mul(height).saturating_add(y).saturating_mul(pitch).saturating_add(x);
        let pitch = Pitch { row: pitch, layer: pitch.saturating_mul(height) };
        Ok(End { memory_type: location.memory_type, address: base.saturating_add(offset), pitch })
    }
}

/// # Safety
/// As for [`Transfer::start`].
unsafe fn copy_box(name: &'static str, request: Option<&Request<Side3D, 3>>, stream: Handle) -> Status {
    let [width, rows, layers] = request.map_or([0; 3], |request| request.extent);
    detailed_call(name, format_args!(" stream={stream} extent={width},{rows},{layers}"), |driver| {
        let (request, extent) = (required(request)?, Extent { width, rows, layers });
        let copy = Transfer {
            to: request.to.end(extent)?,
            from: request.from.end(extent)?,
            extent,
            stream: Some(stream),
        };
        // SAFETY: the caller vouches for the ends.
        unsafe { copy.start(driver) }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpy2DAsync_v2(request: Option<&Request<Side2D, 2>>, stream: Handle) -> Status {
    let widened = request.map(|Request { from, to, extent: [width, rows] }| Request {
        from: from.widened(),
        to: to.widened(),
        extent: [*width, *rows, 1],
    });
    // SAFETY: the caller provides the memory that the request describes.
    unsafe { copy_box("cuMemcpy2DAsync", widened.as_ref(), stream) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpy3DAsync_v2(request: Option<&Request<Side3D, 3>>, stream: Handle) -> Status {
    // SAFETY: the caller provides the memory that the request describes.
    unsafe { copy_box("cuMemcpy3DAsync", request, stream) }
}
