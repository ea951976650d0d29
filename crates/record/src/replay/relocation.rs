//! Puts memory back at its recorded addresses, and says where it is if it could not be.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use outboard_device::{Device, GRANULE, MemoryKind};

use crate::format::{Landmark, Launch};

/// Moved memory keeps its place within a page, and so its alignment.
const KEPT_ALIGNMENT: u64 = 4096;

/// Recorded addresses, and what is added to them.
type Span = (Range<u64>, u64);

#[derive(Default)]
pub struct Relocation {
    /// Pointers that lie outside what they belong to, and those to functions.
    exact: HashMap<u64, u64>,
    /// The parts of the image, and the runs of other blocks, which may enclose those. Each is in order.
    spans: [Vec<Span>; 2],
    /// Holds every address that has moved.
    bounds: Range<u64>,
    /// How much memory outside the image has moved.
    pub moved_bytes: u64,
}

impl Relocation {
    /// Allocates the memory of all blocks that are no part of the image.
    pub fn place(device: &dyn Device, launch: &Launch) -> Result<Self> {
        let blocks = launch.before.blocks.iter().filter(|block| !block.role.is_in_image());
        let mut runs: Vec<_> = blocks.map(|block| block.address..block.end()).collect();
        runs.extend(launch.heap.iter().map(|heap| heap.whole.clone()));
        runs.sort_by_key(|run| run.start);
        let granules = |run: &Range<u64>| run.start / GRANULE * GRANULE..run.end.next_multiple_of(GRANULE);
        runs.dedup_by(|later, first| {
            let touches = granules(later).start <= granules(first).end;
            first.end = first.end.max(if touches { later.end } else { 0 });
            touches
        });
        let needed: u64 = runs.iter().map(granules).map(|run| run.end - run.start).sum();
        let lack = || format!("the recording needs {needed} bytes of device memory");
        // All that can be had comes first, so that nothing is moved onto it.
        let placed = runs.iter().map(|run| device.allocate_at(granules(run))).collect::<Result<Vec<_>, _>>();
        let mut relocation = Self::default();
        for (run, is_placed) in runs.into_iter().zip(placed.with_context(lack)?) {
            let mut shift = 0;
            if !is_placed {
                let bytes = run.end - run.start;
                let room = device
                    .allocate(MemoryKind::Device, (bytes + KEPT_ALIGNMENT) as usize)
                    .with_context(lack)?;
                shift = room.wrapping_sub(run.start).wrapping_add(KEPT_ALIGNMENT - 1) / KEPT_ALIGNMENT
                    * KEPT_ALIGNMENT;
                relocation.moved_bytes += bytes;
            }
            relocation.note(&run, shift);
            relocation.spans[1].push((run, shift));
        }
        Ok(relocation)
    }

    /// Adds where this process has the image and what it refers to.
    pub fn add_image(&mut self, launch: &Launch, landmarks: &[Landmark]) -> Result<()> {
        let now: HashMap<_, _> =
            landmarks.iter().map(|landmark| (&landmark.name, landmark.address)).collect();
        for Landmark { name, address, bytes } in &launch.landmarks {
            ensure!(now.contains_key(name) || *bytes == 0, "the loaded image lacks '{name}'");
            let Some(shift) = now.get(name).map(|now| now.wrapping_sub(*address)) else { continue };
            let range = *address..address + bytes;
            self.note(&range, shift);
            if range.is_empty() {
                self.exact.insert(*address, shift);
            } else {
                self.spans[0].push((range, shift));
            }
        }
        self.spans[0].sort_by_key(|(range, _)| range.start);
        if launch.host.is_none() {
            // On a GPU, a pointer variable is a landmark only for the function that it may name.
            let mut exact = std::mem::take(&mut self.exact);
            exact.retain(|&address, _| self.find(address).is_none());
            self.exact = exact;
        }
        for block in &launch.before.blocks {
            if let Some(base) = block.base {
                let shift = self.shift(block.address);
                self.note(&(base..base), shift);
                self.exact.insert(base, shift);
            }
        }
        Ok(())
    }

    fn note(&mut self, range: &Range<u64>, shift: u64) {
        if shift != 0 {
            let start = if self.bounds.is_empty() { range.start } else { self.bounds.start.min(range.start) };
            self.bounds = start..self.bounds.end.max(range.end.saturating_add(1));
        }
    }

    /// What is added to an address in a block, or just past its end.
    pub fn shift(&self, address: u64) -> u64 {
        self.find(address).unwrap_or(0)
    }

    fn find(&self, address: u64) -> Option<u64> {
        let find = |spans: &Vec<Span>, slack| {
            let (range, shift) =
                spans[..spans.partition_point(|(range, _)| range.start <= address)].last()?;
            (address < range.end + slack).then_some(*shift)
        };
        [0, 1].into_iter().find_map(|slack| self.spans.iter().find_map(|spans| find(spans, slack)))
    }

    pub fn address(&self, recorded: u64) -> u64 {
        recorded.wrapping_add(self.shift(recorded))
    }

    /// A recorded word as it must be now. One that looks like a pointer to moved memory is taken for one.
    #[inline]
    pub fn word(&self, recorded: u64) -> u64 {
        if !self.bounds.contains(&recorded) {
            return recorded;
        }
        recorded.wrapping_add(self.exact.get(&recorded).copied().unwrap_or_else(|| self.shift(recorded)))
    }

    /// Adjusts the aligned words of memory that was at `address`.
    pub fn adjust_words(&self, address: u64, contents: &mut [u8]) {
        let skipped = (address.wrapping_neg() as usize % 8).min(contents.len());
        for word in contents[skipped..].as_chunks_mut().0 {
            *word = self.word(u64::from_le_bytes(*word)).to_le_bytes();
        }
    }

    /// Adjusts those of the sorted, unaligned `pointers` that lie in memory that was at `address`.
    pub fn adjust_unaligned(&self, address: u64, contents: &mut [u8], pointers: &[u64]) {
        for pointer in &pointers[pointers.partition_point(|&pointer| pointer < address)..] {
            let Some(word) =
                contents.get_mut((pointer - address) as usize..).and_then(<[u8]>::first_chunk_mut)
            else {
                break;
            };
            *word = self.word(u64::from_le_bytes(*word)).to_le_bytes();
        }
    }
}
