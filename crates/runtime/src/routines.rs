//! The device memory routines, and pausing.

use std::sync::atomic::Ordering;

use outboard_device::{DeviceAddress, MemoryKind, Op, Route, Shape};

use crate::context::Context;
use crate::devices::Place;
use crate::error::{Error, Result};
use crate::event::{Event, Mapping, Transfer};
use crate::mapping::{Lifetime, Plan};
use crate::observe::is_observed;
use crate::runtime::Runtime;
use crate::source::SourceText;
use crate::workspace::Workspace;

/// The most host memory that a copy between unconnected devices takes.
const RELAY_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pause {
    /// Gives back memory that nothing uses.
    Soft,
    /// Also drops all mappings, allocations and images.
    Hard,
}

impl Runtime {
    /// # Safety
    /// Each side is valid, in its place, over the shape's extent.
    #[inline]
    pub unsafe fn copy(
        &self,
        workspace: &mut Workspace,
        to: (Place, u64),
        from: (Place, u64),
        shape: Shape,
    ) -> Result<()> {
        let (context, route) = match (to.0, from.0) {
            (Place::Host, Place::Host) => {
                // SAFETY: passed on from the caller.
                unsafe { shape.copy_on_host(to.1 as _, from.1 as _) };
                return Ok(());
            }
            (Place::Device(context), Place::Host) => (context, Route::HostToDevice),
            (Place::Host, Place::Device(context)) => (context, Route::DeviceToHost),
            (Place::Device(context), Place::Device(source)) if context.is_connected_to(source) => {
                (context, Route::DeviceToDevice)
            }
            // SAFETY: passed on from the caller.
            _ => return unsafe { self.relay(workspace, to, from, &shape) },
        };
        let Plan { batch, recorder, .. } = &mut workspace.plan;
        recorder.is_on = is_observed();
        recorder.record_step(batch, || {
            let peer = from.0.device().filter(|_| route == Route::DeviceToDevice).map(Context::number);
            Event::Copied(Transfer {
                peer,
                ..Transfer::shaped(route, (to.1, from.1), &shape, SourceText::default())
            })
        });
        if let (Route::DeviceToDevice, Place::Device(source)) = (route, from.0) {
            batch.source_fabric = source.info().fabric;
        }
        batch.strided_copy(route, to.1, from.1, shape);
        // SAFETY: passed on from the caller.
        unsafe { self.run(context, batch, recorder) }
    }

    /// Copies between devices by way of the host.
    #[cold]
    unsafe fn relay(
        &self,
        workspace: &mut Workspace,
        to: (Place, u64),
        from: (Place, u64),
        shape: &Shape,
    ) -> Result<()> {
        let mut buffer: Vec<u8> = Vec::with_capacity(shape.bytes().min(RELAY_BYTES));
        let on_host = (Place::Host, buffer.as_mut_ptr() as u64);
        shape.try_for_each_piece(RELAY_BYTES, &mut |to_offset, from_offset, piece| {
            let (gather, scatter) = piece.through_buffer();
            // SAFETY: the buffer holds the piece, which lies within what the caller vouches for.
            unsafe {
                self.copy(workspace, on_host, (from.0, from.1 + from_offset as u64), gather)?;
                self.copy(workspace, (to.0, to.1 + to_offset as u64), on_host, scatter)
            }
        })
    }

    /// # Safety
    /// The range is valid in its place.
    pub unsafe fn fill(
        &self,
        workspace: &mut Workspace,
        (place, to): (Place, u64),
        value: u8,
        bytes: usize,
    ) -> Result<()> {
        let Place::Device(context) = place else {
            // SAFETY: passed on from the caller.
            unsafe { std::ptr::write_bytes(to as *mut u8, value, bytes) };
            return Ok(());
        };
        let Plan { batch, recorder, .. } = &mut workspace.plan;
        recorder.is_on = is_observed();
        recorder.record_step(batch, || Event::Filled { to, bytes });
        batch.ops.push(Op::Fill { to, value, bytes });
        // SAFETY: passed on from the caller.
        unsafe { self.run(context, batch, recorder) }
    }

    /// The device address of a mapped host byte.
    #[inline]
    pub fn mapped_address(&self, context: &Context, host: usize) -> Result<Option<DeviceAddress>> {
        self.load_images(context)?;
        loop {
            let translation = context.memory().table.translate(host);
            match translation {
                Ok(found) => {
                    found
                        .into_iter()
                        .for_each(|address| self.announce(context, move || Event::Translated(address)));
                    return Ok(found);
                }
                Err(arrival) => arrival.wait(),
            }
        }
    }

    pub fn associate(
        &self,
        context: &Context,
        host: usize,
        device: DeviceAddress,
        bytes: usize,
    ) -> Result<()> {
        self.load_images(context)?;
        let end = host.checked_add(bytes).filter(|_| host != 0 && device != 0 && bytes > 0).ok_or_else(|| {
            Error::misuse(format!("{bytes} bytes at {host:#x} cannot be associated with {device:#x}\nCheck the pointers and the size."))
        })?;
        context.memory().table.bind(host..end, device, Lifetime::Associated, SourceText::default())?;
        self.announce(context, || {
            Event::Associated(Mapping::permanent(host..end, device, SourceText::default()))
        });
        Ok(())
    }

    pub fn disassociate(&self, context: &Context, host: usize) -> Result<()> {
        let mut memory = context.memory();
        let (table, pool) = memory.table_and_pool();
        let mapping = table.disassociate(host, pool)?;
        drop(memory);
        self.announce(context, || Event::Disassociated(mapping));
        Ok(())
    }

    /// Pauses one device, or with `None` all that have been started.
    pub fn pause(&self, kind: Pause, device: Option<&Context>) -> Result<()> {
        for context in
            self.started().filter(|context| device.is_none_or(|device| std::ptr::eq(device, *context)))
        {
            if kind == Pause::Hard {
                self.reset(context)?;
            }
            context.trim();
        }
        Ok(())
    }

    fn reset(&self, context: &Context) -> Result<()> {
        if context.memory().table.is_kernel_running() {
            return Err(Error::misuse(
                "a kernel is still running\nWait for all target regions before a hard pause.",
            ));
        }
        // An image goes even if its destructors fail, so the rest must go too.
        let libraries = self.libraries();
        let outcome =
            libraries.iter().rev().map(|library| self.unload(context, library)).fold(Ok(()), Result::and);
        context.loaded_epoch.store(0, Ordering::Release);
        context.resets.fetch_add(1, Ordering::Relaxed);
        let memory = &mut *context.memory();
        memory.table.forget(0..usize::MAX, &mut memory.pools[MemoryKind::Device as usize]);
        memory.reclaim(true);
        outcome
    }
}

impl Context {
    #[inline]
    fn is_connected_to(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
            || (self.info().fabric != 0 && self.info().fabric == other.info().fabric)
            || (self.info().is_remote() && other.info().is_remote())
    }

    /// Keeps host memory resident for faster copies, or with `bytes` of `None` stops doing so.
    pub fn pin(&self, address: usize, bytes: Option<usize>) -> Result<()> {
        Ok(self.device.pin(address, bytes)?)
    }
}
