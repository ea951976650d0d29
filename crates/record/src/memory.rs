//! Moves pieces between a device and the host.

use outboard_device::{Batch, Device, DeviceAddress, Op, Result, Route};

use crate::format::{Block, DeviceHeap};

/// Fills `contents` with these ranges, one after the other.
///
/// # Safety
/// The ranges are valid on the device.
pub unsafe fn read(
    device: &dyn Device,
    ranges: impl Iterator<Item = (DeviceAddress, usize)> + Clone,
    contents: &mut Vec<u8>,
) -> Result<()> {
    contents.resize(ranges.clone().map(|(_, bytes)| bytes).sum(), 0);
    let (mut batch, mut to) = (Batch::default(), contents.as_mut_ptr() as u64);
    for (from, bytes) in ranges {
        batch.copy(Route::DeviceToHost, to, from, bytes);
        to += bytes as u64;
    }
    // SAFETY: `contents` has room for all, and the caller vouches for the rest.
    unsafe { device.run(&batch) }
}

impl DeviceHeap {
    /// A batch that zeroes what lies between the blocks, in a heap that has been moved by `shift`.
    /// The unwritten bytes of new blocks would otherwise differ from run to run.
    pub fn clearing(&self, blocks: &[Block], shift: u64) -> Batch {
        let (mut batch, mut next) = (Batch::default(), self.whole.start);
        let inside = blocks.iter().filter(|block| self.whole.contains(&block.address));
        for (start, end) in inside.map(|block| (block.address, block.end())).chain([(self.whole.end, 0)]) {
            if next < start {
                batch.ops.push(Op::Fill {
                    to: next.wrapping_add(shift),
                    value: 0,
                    bytes: (start - next) as usize,
                });
            }
            next = end;
        }
        batch
    }
}
