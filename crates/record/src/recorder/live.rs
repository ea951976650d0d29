//! Lists the live blocks of a device.

use std::collections::BTreeMap;

use outboard_device::{Device, DeviceAddress};
use outboard_runtime::{Context, HeapView, Result, Runtime};

use crate::format::{Block, Role};
use crate::heap;
use crate::image::Layout;

pub struct Live<'a> {
    pub runtime: &'a Runtime,
    pub context: &'a Context,
    pub layout: &'a Layout,
    pub device_heap: Option<HeapView>,
    /// Through these, kernels print. A replay has its own.
    pub mailboxes: Vec<DeviceAddress>,
    /// The allocation that holds one of these lasts only for the launch.
    pub scratch: Vec<DeviceAddress>,
    /// The kernel's arguments, which may point at memory from other libraries.
    pub words: &'a [u64],
}

impl Live<'_> {
    /// In order of address. Of blocks that overlap, the first takes in the others.
    pub fn blocks(&self, device: &dyn Device) -> Result<Vec<Block>> {
        let mut blocks = self.layout.globals.clone();
        for (_, range) in self.context.allocations() {
            if let Some(heap) = self.device_heap.as_ref().filter(|heap| heap.whole.start == range.start) {
                blocks.push(Block::new(heap.bookkeeping.clone(), Role::Scratch, None));
                blocks.extend(
                    heap.blocks(device)?.into_iter().map(|range| Block::new(range, Role::Heap, None)),
                );
            } else if !self.mailboxes.contains(&range.start) {
                let is_scratch = self.scratch.iter().any(|address| range.contains(address));
                blocks.push(Block::new(range, if is_scratch { Role::Scratch } else { Role::Data }, None));
            }
        }
        // What the image holds is listed already, or is constant.
        let parts = self.layout.landmarks.iter().filter(|landmark| landmark.bytes > 0);
        let image: BTreeMap<_, _> = parts.map(|part| (part.address, part.address + part.bytes)).collect();
        let is_in_image =
            |address| image.range(..=address).next_back().is_some_and(|(_, &end)| address < end);
        let mapped = self.runtime.mapped_data(self.context).into_iter();
        blocks.extend(mapped.filter(|data| !is_in_image(data.range.start)).map(|data| Block {
            base: Some(data.base).filter(|base| !data.range.contains(base)),
            ..Block::new(data.range, Role::Data, data.name)
        }));
        if device.info().is_in_process() {
            blocks.extend(heap::blocks().into_iter().map(|range| Block::new(range, Role::Heap, None)));
        }
        let foreign = self.words.iter().filter(|&&word| !is_in_image(word));
        let foreign = foreign.filter_map(|&word| device.foreign_allocation(word));
        blocks.extend(foreign.map(|range| Block::new(range, Role::Data, None)));
        blocks.retain(|block| block.bytes > 0);
        blocks.sort_by_key(|block| block.address);
        blocks.dedup_by(|later, first| {
            let overlaps = later.address < first.end();
            if overlaps {
                first.bytes = first.bytes.max(later.end() - first.address);
                first.name =
                    first.name.take().or(later.name.take().filter(|_| later.address == first.address));
            }
            overlaps
        });
        Ok(blocks)
    }
}
