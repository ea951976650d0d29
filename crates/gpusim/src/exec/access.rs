//! A thread's accesses to memory of every kind. Each is checked for bounds and alignment.

use super::step::Stepper;
use super::warp::Frame;
use crate::code::{Address, Mask, Register, Source, Storage, lanes};
use crate::memory::Word;
use crate::ptx::Type;
use crate::{Fault, FaultKind};

/// A cell of 1, 2, 4 or 8 bytes.
pub enum Cell<'a> {
    /// In local or shared memory, which only this host thread can see.
    Private(&'a mut [u8]),
    Global(Word<'a>),
}

impl Cell<'_> {
    #[inline]
    pub fn load(&self) -> u64 {
        match self {
            Self::Global(word) => word.load(),
            Self::Private([a, b, c, d, e, f, g, h]) => u64::from_le_bytes([*a, *b, *c, *d, *e, *f, *g, *h]),
            Self::Private([a, b, c, d]) => u32::from_le_bytes([*a, *b, *c, *d]).into(),
            Self::Private(bytes) => bytes.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte)),
        }
    }

    #[inline]
    pub fn store(&mut self, value: u64) {
        let source = value.to_le_bytes();
        match self {
            Self::Global(word) => word.store(value),
            // With a known length, the copy is a single move.
            Self::Private(bytes) if bytes.len() == 8 => bytes.copy_from_slice(&source),
            Self::Private(bytes) if bytes.len() == 4 => bytes.copy_from_slice(&source[..4]),
            Self::Private(bytes) => bytes.copy_from_slice(&source[..bytes.len()]),
        }
    }
}

/// An address within one kind of memory, which is never [`Storage::Generic`].
#[derive(Clone, Copy)]
pub struct Place {
    storage: Storage,
    address: u64,
}

impl Place {
    /// The start of an access of `size` bytes, a power of two.
    #[inline]
    pub fn new(storage: Storage, address: u64, size: u64) -> Result<Self, Fault> {
        if address & (size - 1) != 0 {
            return Err(misaligned(address, size));
        }
        let storage = if storage == Storage::Generic { Storage::of(address) } else { storage };
        let address = if storage == Storage::Global { address } else { Type::U32.truncate(address) };
        Ok(Self { storage, address })
    }

    #[inline]
    fn element(self, index: usize, size: u64) -> Self {
        Self { address: self.address + index as u64 * size, ..self }
    }
}

#[cold]
fn misaligned(address: u64, size: u64) -> Fault {
    Fault::new(FaultKind::Misaligned, format!("an access of {size} bytes at {address:#x} is misaligned"))
}

#[cold]
fn out_of_bounds(place: Place, size: u64, limit: usize) -> Fault {
    let what = if place.storage == Storage::Shared { "shared" } else { "local" };
    let message =
        format!("{size} bytes at {:#x} lie outside the {limit} bytes of {what} memory", place.address);
    Fault::new(FaultKind::IllegalAddress, message)
}

impl Stepper<'_> {
    #[inline]
    fn place(&self, frame: Frame, lane: usize, address: &Address, size: u64) -> Result<Place, Fault> {
        let base = address.base.get(&self.warp.rows[frame.registers..], lane);
        let frame_start = if address.in_frame { frame.locals as u64 } else { 0 };
        Place::new(address.storage, base.wrapping_add(address.offset).wrapping_add(frame_start), size)
    }

    #[inline]
    pub fn cell(
        &mut self,
        frame: Frame,
        lane: usize,
        place: Place,
        size: u64,
        write: bool,
    ) -> Result<Cell<'_>, Fault> {
        let memory = match place.storage {
            Storage::Local => &mut self.warp.stacks[lane][..frame.locals_end],
            Storage::Shared => &mut *self.shared,
            _ => return self.grid.reach.word(place.address, size, write).map(Cell::Global),
        };
        let (start, limit) = (place.address as usize, memory.len());
        let bytes = memory.get_mut(start..start + size as usize);
        bytes.map(Cell::Private).ok_or_else(|| out_of_bounds(place, size, limit))
    }

    /// Calls `access` for each active lane, and says in a fault which one it was.
    #[inline]
    fn each_lane(
        &mut self,
        active: Mask,
        mut access: impl FnMut(&mut Self, usize) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        lanes(active).try_for_each(|lane| access(self, lane).map_err(|fault| self.in_thread(fault, lane)))
    }

    pub fn load(
        &mut self,
        frame: Frame,
        active: Mask,
        from: &Address,
        ty: Type,
        to: &[Register],
    ) -> Result<(), Fault> {
        let size = ty.size();
        self.each_lane(active, |this, lane| {
            let place = this.place(frame, lane, from, size * to.len() as u64)?;
            for (index, target) in to.iter().enumerate() {
                let value = this.cell(frame, lane, place.element(index, size), size, false)?.load();
                target.set(&mut this.warp.rows[frame.registers..], lane, ty.extend(value));
            }
            Ok(())
        })
    }

    pub fn store(
        &mut self,
        frame: Frame,
        active: Mask,
        to: &Address,
        size: u64,
        from: &[Source],
    ) -> Result<(), Fault> {
        self.each_lane(active, |this, lane| {
            let place = this.place(frame, lane, to, size * from.len() as u64)?;
            for (index, source) in from.iter().enumerate() {
                let value = source.get(&this.warp.rows[frame.registers..], lane);
                this.cell(frame, lane, place.element(index, size), size, true)?.store(value);
            }
            Ok(())
        })
    }

    /// Changes one cell atomically, and gives its old value.
    pub fn update(
        &mut self,
        frame: Frame,
        lane: usize,
        address: &Address,
        size: u64,
        change: impl Fn(u64) -> u64,
    ) -> Result<u64, Fault> {
        let old = self.place(frame, lane, address, size).and_then(|place| {
            if place.storage == Storage::Local {
                return Err(Fault::new(FaultKind::AddressSpace, "atomics do not work on local memory"));
            }
            Ok(match self.cell(frame, lane, place, size, true)? {
                Cell::Global(word) => word.update(change),
                mut private => {
                    let old = private.load();
                    private.store(change(old));
                    old
                }
            })
        });
        old.map_err(|fault| self.in_thread(fault, lane))
    }
}
