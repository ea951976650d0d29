//! A worker's device memory, with guards around each block.
//!
//! A block usually has hundreds of megabytes of unmapped addresses on each side, so that an access far
//! outside it is still known to be aimed at it. The system limits the number of mappings, so past a
//! thousand blocks they are packed, with short guards. An address is reused as late as can be.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use outboard_device::ALLOCATION_ALIGNMENT;
use outboard_shadow::{ARENA, ARMED, FLAGGED, GUARD, JUDGED, PAGE, map, set_unwritten};

use crate::talk::ROUTINE;

const SLOTS: usize = 2048;
/// Smaller blocks leave half of the slots to the others.
const LARGE: usize = 64 << 10;
/// A packed block's place is reused once this many more of its size have been freed.
const QUARANTINE: usize = 1024;
/// Keeps the elements that a loop touches together out of one cache set.
const STAGGER: usize = PAGE + ALLOCATION_ALIGNMENT;
const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;

#[derive(Clone)]
pub struct Block {
    pub range: Range<usize>,
    /// All addresses that are put down to it.
    span: Range<usize>,
    is_live: bool,
}

pub struct Arena {
    slotted: Range<usize>,
    next_slot: usize,
    slots_in_use: usize,
    /// The part of the room for packed blocks that has never been used.
    unused: Range<usize>,
    /// How many blocks of each size there have been.
    uses: BTreeMap<usize, usize>,
    /// The starts of the spans of freed packed blocks, oldest first, by their length.
    freed: BTreeMap<usize, VecDeque<usize>>,
    /// By the starts of their spans. A freed one stays until its addresses are reused.
    blocks: BTreeMap<usize, Block>,
}

fn set_guard(range: Range<usize>) {
    set_unwritten(range.clone());
    GUARD.fill(range, true);
}

fn clear(range: Range<usize>) {
    [FLAGGED, ARMED, JUDGED, GUARD].into_iter().for_each(|plane| plane.fill(range.clone(), false));
}

impl Arena {
    pub fn new(device: usize, devices: usize) -> Self {
        let half = ARENA.len() / devices.next_power_of_two() / 2;
        let (start, (uses, freed, blocks)) = (ARENA.start + device * 2 * half, Default::default());
        let unused = start + half..start + 2 * half;
        Self { slotted: start..start + half, next_slot: start, slots_in_use: 0, unused, uses, freed, blocks }
    }

    fn slot_bytes(&self) -> usize {
        self.slotted.len() / SLOTS
    }

    /// The part of a block's span that can be read.
    fn mapped(&self, Block { range, span, .. }: &Block) -> Range<usize> {
        match self.slotted.contains(&span.start) {
            true => range.start / PAGE * PAGE - PAGE..range.end.next_multiple_of(PAGE) + PAGE,
            false => span.clone(),
        }
    }

    pub fn allocate(&mut self, bytes: usize) -> Option<usize> {
        let uses = self.uses.entry(bytes).and_modify(|uses| *uses += 1).or_insert(0);
        let wants_slots = bytes >= LARGE || (*uses < ROUTINE && self.slots_in_use < SLOTS / 2);
        let block = wants_slots.then(|| self.in_slots(bytes)).flatten().or_else(|| self.packed(bytes))?;
        let (mapped, start) = (self.mapped(&block), block.range.start);
        set_guard(mapped.start..start);
        set_guard(block.range.end..mapped.end);
        while let Some((&old, _)) =
            self.blocks.range(..block.span.end).next_back().filter(|(_, old)| old.span.end > block.span.start)
        {
            self.blocks.remove(&old);
        }
        self.blocks.insert(block.span.start, block);
        Some(start)
    }

    fn in_slots(&mut self, bytes: usize) -> Option<Block> {
        let slot = self.slot_bytes();
        let length = (bytes.checked_mul(2)? / slot + 1).checked_mul(slot)?;
        let starts = (self.next_slot..self.slotted.end)
            .step_by(slot)
            .chain((self.slotted.start..self.next_slot).step_by(slot));
        let span = starts.map(|start| start..start.saturating_add(length)).find(|span| {
            let mut overlapping =
                self.blocks.range(..span.end).rev().take_while(|(_, block)| block.span.end > span.start);
            span.end <= self.slotted.end && !overlapping.any(|(_, block)| block.is_live)
        })?;
        let start = span.start + slot / 4 + if bytes < LARGE { 0 } else { span.start / slot % 15 * STAGGER };
        let block = Block { range: start..start + bytes, span, is_live: true };
        let mapped = self.mapped(&block);
        // SAFETY: no live block has these addresses.
        unsafe {
            map(mapped.clone(), READ_WRITE, libc::MAP_FIXED).ok()?;
            libc::madvise(mapped.start as _, mapped.len(), libc::MADV_HUGEPAGE);
        }
        (self.next_slot, self.slots_in_use) = (block.span.end, self.slots_in_use + length / slot);
        Some(block)
    }

    fn packed(&mut self, bytes: usize) -> Option<Block> {
        let length = bytes
            .max(ALLOCATION_ALIGNMENT)
            .checked_next_power_of_two()?
            .checked_add(ALLOCATION_ALIGNMENT)?
            .checked_mul(2)?;
        let queue = self.freed.entry(length).or_default();
        let start = if queue.len() > QUARANTINE || (bytes >= LARGE && queue.len() > 1) {
            queue.pop_front()?
        } else {
            let start = Some(self.unused.start).filter(|_| length <= self.unused.len())?;
            self.unused.start += length;
            let pages = start.next_multiple_of(LARGE)..self.unused.start.next_multiple_of(LARGE);
            // SAFETY: these pages have never been used.
            (pages.is_empty() || unsafe { map(pages, READ_WRITE, libc::MAP_FIXED) }.is_ok())
                .then_some(start)?
        };
        clear(start..start + length);
        let first = start + ALLOCATION_ALIGNMENT;
        Some(Block { range: first..first + bytes, span: start..start + length, is_live: true })
    }

    /// Gives the block's span.
    pub fn free(&mut self, address: usize) -> Option<Range<usize>> {
        let block = self.blocks.range_mut(..=address).next_back()?.1;
        block.is_live = false;
        let block = block.clone();
        let mapped = self.mapped(&block);
        if self.slotted.contains(&address) {
            self.slots_in_use -= block.span.len() / self.slot_bytes();
            // SAFETY: the block is free, and a kernel that still uses it is to fault.
            unsafe { map(mapped.clone(), libc::PROT_NONE, libc::MAP_FIXED) }.ok()?;
            clear(mapped);
        } else {
            self.freed.entry(mapped.len()).or_default().push_back(mapped.start);
            set_guard(mapped);
        }
        Some(block.span)
    }

    /// Turns the rest of the range's block into guards, and the range itself into unwritten bytes.
    pub fn narrow(&self, range: Range<usize>) {
        if let Some(block) = self.holding(range.start) {
            set_guard(block.range.start..range.start);
            set_guard(range.end..block.range.end);
            set_unwritten(range);
        }
    }

    fn spanning(&self, address: usize) -> Option<&Block> {
        Some(self.blocks.range(..=address).next_back()?.1).filter(|block| block.span.contains(&address))
    }

    /// The live block that holds the address, or ends at it.
    pub fn holding(&self, address: usize) -> Option<&Block> {
        self.spanning(address)
            .filter(|block| block.is_live && (block.range.start..=block.range.end).contains(&address))
    }

    /// The block that an access of this address was most likely aimed at.
    pub fn blame(&self, address: usize) -> Option<&Block> {
        let spanning =
            self.spanning(address).filter(|block| block.is_live || self.mapped(block).contains(&address));
        let is_own = (self.slotted.start..self.unused.end).contains(&address);
        let live = self.blocks.values().filter(|block| block.is_live && is_own);
        spanning.or_else(|| {
            live.min_by_key(|block| {
                block.range.start.abs_diff(address).min(block.range.end.abs_diff(address))
            })
        })
    }
}
