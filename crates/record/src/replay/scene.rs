//! A recorded launch's memory, on a device of this process.

use std::ops::Range;

use anyhow::Result;
use outboard_device::{Batch, Device, Route};

use super::relocation::Relocation;
use crate::format::{Launch, Piece, Reader, in_parallel, pieces};

pub struct Scene<'a> {
    pub reader: &'a Reader,
    pub launch: &'a Launch,
    pub device: &'a dyn Device,
    pub relocation: Relocation,
}

impl<'a> Scene<'a> {
    /// Allocates all that is no part of the image.
    pub fn new(reader: &'a Reader, launch: &'a Launch, device: &'a dyn Device) -> Result<Self> {
        Ok(Self { reader, launch, device, relocation: Relocation::place(device, launch)? })
    }

    /// Gives all memory the contents that it had before the launch.
    pub fn restore(&self) -> Result<()> {
        let Self { reader, launch, device, relocation } = self;
        let blocks = &launch.before.blocks;
        let pieces: Vec<_> = pieces(blocks).into_iter().zip(&launch.before.pieces).collect();
        in_parallel(&pieces, |(parts, blob), (piece, batch): &mut (Piece, Batch)| {
            reader.load_parts(**blob, parts, piece)?;
            batch.clear();
            let mut rest = &mut piece.contents[..];
            for part in parts {
                let contents = rest.split_off_mut(..part.bytes).expect("the size was checked");
                relocation.adjust_words(part.address, contents);
                relocation.adjust_unaligned(part.address, contents, &launch.unaligned_pointers);
                let to = relocation.address(part.address);
                batch.copy(Route::HostToDevice, to, contents.as_ptr() as u64, part.bytes);
            }
            // SAFETY: each block has been given memory, or lies in the image.
            unsafe { device.run(batch) }.map_err(anyhow::Error::from)
        })?;
        if let Some(heap) = &launch.heap {
            // SAFETY: all of the heap has been given memory.
            unsafe { device.run(&heap.clearing(blocks, relocation.shift(heap.whole.start)))? };
        }
        Ok(())
    }

    /// Where a recorded range is now.
    pub fn now(&self, recorded: Range<u64>) -> Range<u64> {
        let shift = self.relocation.shift(recorded.start);
        recorded.start.wrapping_add(shift)..recorded.end.wrapping_add(shift)
    }
}
