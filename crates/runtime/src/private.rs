//! Storage that lasts for one launch: `firstprivate` copies that do not fit in a word, and the
//! launch environment.

use std::sync::atomic::Ordering;

use outboard_device::{ALLOCATION_ALIGNMENT, Batch, DeviceAddress, MemoryKind, Op, Route};

use crate::construct::Construct;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::event::{Event, Recorder, Transfer};
use crate::item::{Item, MapFlags};
use crate::mapping::{Found, alignment};

const SMALLEST: usize = 4 << 10;
/// A thread keeps this much for its next launch.
const LARGEST_KEPT: usize = 128 << 10;

/// A thread's own block on one device.
#[derive(Default)]
pub(crate) struct Scratch {
    address: DeviceAddress,
    bytes: usize,
    resets: u64,
    /// Where the last launch has left a launch environment that can be used again.
    pub record: Option<DeviceAddress>,
}

/// The host address of the object that a private item copies.
#[inline]
fn original(item: &Item) -> usize {
    if item.has(MapFlags::ATTACH) { item.pointer } else { item.begin }
}

impl Scratch {
    /// Makes room for the private items, and for `more` bytes after them.
    #[inline]
    pub fn reserve(
        &mut self,
        construct: Construct,
        items: &[Item],
        more: usize,
        batch: &mut Batch,
    ) -> Result<Privates> {
        let privates = || items.iter().filter(|item| item.has(MapFlags::PRIVATE));
        let room = |item: &Item| item.size.saturating_add(alignment(original(item), item.size));
        let bytes = privates().fold(more.saturating_add(ALLOCATION_ALIGNMENT), |bytes: usize, item| {
            bytes.saturating_add(room(item))
        });
        let resets = construct.context.resets.load(Ordering::Relaxed);
        if resets != self.resets {
            *self = Self { resets, ..Self::default() };
        }
        if bytes > self.bytes {
            self.release(construct.context);
            let bytes = bytes.max(SMALLEST);
            let allocated = construct.runtime.allocate(construct.context, MemoryKind::Device, bytes);
            self.address = allocated.map_err(|error| match *error {
                Error::OutOfMemory { bytes, .. } => Box::new(Error::OutOfMemory {
                    bytes,
                    item: privates().max_by_key(|item| item.size).map(Into::into),
                }),
                _ => error,
            })?;
            self.bytes = bytes;
        }
        batch.unset.push(self.address..self.address + self.bytes as u64);
        Ok(Privates { next: self.address, shift: 0, old_record: self.record.take() })
    }

    #[inline]
    pub fn shrink(&mut self, context: &Context) {
        if self.bytes > LARGEST_KEPT {
            self.release(context);
        }
    }

    fn release(&mut self, context: &Context) {
        self.record = None;
        if std::mem::take(&mut self.bytes) > 0 {
            context.free(self.address);
        }
    }
}

/// Lays out one launch's private items.
#[derive(Default)]
pub(crate) struct Privates {
    next: DeviceAddress,
    /// Device address minus host address of the last copy. A lambda's captures come right after it.
    shift: u64,
    pub old_record: Option<DeviceAddress>,
}

impl Privates {
    /// The start of the room after the items.
    pub fn rest(&self) -> DeviceAddress {
        self.next.next_multiple_of(ALLOCATION_ALIGNMENT as u64)
    }

    /// Adds what gives the item its first value to the batch, and gives the kernel's argument for it.
    #[inline]
    pub fn initialize(
        &mut self,
        item: &Item,
        found: &Found,
        batch: &mut Batch,
        recorder: &mut Recorder,
    ) -> u64 {
        let on_device = |shift: u64, host: usize| (host as u64).wrapping_add(shift);
        if !item.has(MapFlags::CAPTURE) {
            let (host, bytes) = (original(item), item.size);
            let device = self.next.next_multiple_of(alignment(host, bytes) as u64);
            (self.next, self.shift) = (device + bytes as u64, device.wrapping_sub(host as u64));
            if item.has(MapFlags::TO | MapFlags::ATTACH) {
                let route = Route::HostToDevice;
                let copy = || Transfer::new(route, (device, host as u64), bytes, item.name);
                recorder.record_step(batch, || Event::Copied(Transfer { is_private: true, ..copy() }));
                batch.copy(route, device, host as u64, bytes);
            }
        }
        if item.pointer == 0 {
            return on_device(self.shift, item.base);
        }
        let pointer = on_device(self.shift, item.pointer);
        batch.ops.push(Op::Write { to: pointer, value: found.translate(item.base) });
        pointer
    }
}
