//! Compares a device's memory with what the recorded kernel left.
//!
//! Threads may call `malloc` in any order, so heap blocks are not matched by address. A recorded block
//! and a replayed one are the same if pointers to them are found in the same place.

mod links;

use std::ops::Range;

use anyhow::Result;

use self::links::{Link, Links};
use super::Verdict;
use super::scene::Scene;
use super::tolerance::{self, Tolerance};
use crate::format::{Block, Part, Piece, Role, Snapshot, in_parallel, pieces};
use crate::memory;

#[derive(Default)]
struct Findings {
    /// The block and the recorded address of the first difference, and what it is.
    difference: Option<(usize, u64, String)>,
    /// The greatest of the tolerated differences, if there was one.
    deviation: Option<f64>,
    links: Vec<Link>,
}

impl Findings {
    fn add(&mut self, later: Self) {
        self.difference = self.difference.take().or(later.difference);
        self.deviation = self.deviation.into_iter().chain(later.deviation).reduce(f64::max);
        self.links.extend(later.links);
    }
}

/// The index of the last of some sorted ranges that starts at or before an address, if it reaches it.
fn holding(ranges: &[Range<u64>], address: u64) -> Option<usize> {
    let index = ranges.partition_point(|range| range.start <= address).checked_sub(1)?;
    (address <= ranges[index].end).then_some(index)
}

struct Comparison<'a> {
    scene: &'a Scene<'a>,
    blocks: &'a [Block],
    tolerance: Tolerance,
    /// The recorded heap blocks, and the index of each among all blocks.
    heap: (Vec<Range<u64>>, Vec<usize>),
}

impl Scene<'_> {
    /// `live` are the heap blocks that there are now, in order.
    pub fn compare(&self, after: &Snapshot, live: &[Range<u64>], tolerance: Tolerance) -> Result<Verdict> {
        let blocks = &after.blocks[..];
        let in_heap = blocks.iter().enumerate().filter(|(_, block)| block.role == Role::Heap);
        let heap = in_heap.map(|(index, block)| (block.address..block.end(), index)).unzip();
        let comparison = Comparison { scene: self, blocks, tolerance, heap };

        let pieces: Vec<_> = pieces(blocks).into_iter().zip(&after.pieces).collect();
        let compared =
            in_parallel(&pieces, |(parts, blob), buffers| comparison.piece(parts, **blob, buffers))?;
        let (mut findings, mut heap_contents) = (Findings::default(), Vec::new());
        for (found, contents) in compared {
            findings.add(found);
            heap_contents.extend(contents);
        }
        let mut roots: Vec<usize> = (0..blocks.len()).collect();
        let surplus = comparison.heaps(live, &heap_contents, &mut findings, &mut roots)?;
        Ok(match (findings.difference, surplus) {
            (Some((block, address, what)), _) => {
                let (bytes, offset, name) =
                    (blocks[block].bytes, address - blocks[block].address, comparison.name(roots[block]));
                let place = if roots[block] == block {
                    name
                } else {
                    format!("a heap block that is reached from {name}")
                };
                Verdict::Differs(format!("{place} differs at byte {offset} of {bytes}: {what}"))
            }
            (None, Some(surplus)) => Verdict::Differs(surplus),
            (None, None) => findings.deviation.map_or(Verdict::Equal, Verdict::Close),
        })
    }
}

impl Comparison<'_> {
    fn name(&self, index: usize) -> String {
        let (block, arguments) = (&self.blocks[index], &self.scene.launch.arguments);
        let is_its = |word: &u64| Some(*word) == block.base || (block.address..block.end()).contains(word);
        match (&block.name, arguments.words.iter().position(is_its)) {
            (Some(name), _) => format!("'{name}'"),
            (None, Some(word)) => {
                format!("the data at {:#x} (argument word {word}; -g names mapped variables)", block.address)
            }
            (None, None) => format!("the data at {:#x}", block.address),
        }
    }

    /// Compares the parts that are not on the heap, and gives the recorded contents of the others.
    fn piece(
        &self,
        parts: &[Part],
        blob: u64,
        (piece, found): &mut (Piece, Vec<u8>),
    ) -> Result<(Findings, Vec<u8>)> {
        let Scene { reader, relocation, launch, device } = self.scene;
        let is_on_heap = |part: &Part| self.blocks[part.block].role == Role::Heap;
        reader.load_parts(blob, parts, piece)?;
        let ranges = parts
            .iter()
            .filter(|part| !is_on_heap(part))
            .map(|part| (relocation.address(part.address), part.bytes));
        // SAFETY: the blocks were restored before the launch.
        unsafe { memory::read(*device, ranges, found)? };
        let (mut findings, mut heap_contents) = (Findings::default(), Vec::new());
        let (mut expected, mut found) = (&mut piece.contents[..], &found[..]);
        for part in parts {
            let expected = expected.split_off_mut(..part.bytes).expect("the size was checked");
            if is_on_heap(part) {
                heap_contents.extend_from_slice(expected);
            } else {
                relocation.adjust_unaligned(part.address, expected, &launch.unaligned_pointers);
                self.part(part, expected, found.split_off(..part.bytes).expect("it was read"), &mut findings);
            }
        }
        Ok((findings, heap_contents))
    }

    /// The recorded heap block that a word points into.
    #[inline]
    fn target(&self, word: u64) -> Option<usize> {
        let heap = &self.heap.0;
        (heap.first()?.start..=heap.last()?.end).contains(&word).then(|| holding(heap, word))?
    }

    fn part(&self, part: &Part, expected: &[u8], found: &[u8], findings: &mut Findings) {
        let block = &self.blocks[part.block];
        if self.heap.0.is_empty() && expected == found {
            return;
        }
        let may_be_double = (block.address | block.bytes).is_multiple_of(8);
        let mut at = 0;
        while at < expected.len() && findings.difference.is_none() {
            let address = part.address + at as u64;
            let cell = at..expected.len().min(at + 8 - address as usize % 8);
            let (expected, found) = (&expected[cell.clone()], &found[cell.clone()]);
            at = cell.end;
            let word = |bytes: &[u8]| bytes.try_into().ok().map(u64::from_le_bytes);
            match word(expected).zip(word(found)) {
                Some((expected, found)) if let Some(target) = self.target(expected) => {
                    findings.links.push(Link { target, expected, found, from: (part.block, address) })
                }
                Some((expected, found))
                    if expected == found || self.scene.relocation.word(expected) == found => {}
                None if expected == found => {}
                _ => match self.tolerance.admit(expected, found, may_be_double) {
                    Some(deviation) => {
                        findings.deviation = Some(deviation.max(findings.deviation.unwrap_or(0.0)))
                    }
                    None => {
                        let (offset, what) = tolerance::describe(expected, found, may_be_double);
                        findings.difference = Some((part.block, address + offset as u64, what));
                    }
                },
            }
        }
    }

    /// Pairs and compares the heap blocks, notes in `roots` the variable that leads to each, and tells
    /// if the heaps differ in size. `contents` has those of all recorded blocks.
    fn heaps(
        &self,
        replayed: &[Range<u64>],
        contents: &[u8],
        findings: &mut Findings,
        roots: &mut [usize],
    ) -> Result<Option<String>> {
        let (Scene { relocation, launch, device, .. }, (recorded, indices)) = (self.scene, &self.heap);
        let mut found = Vec::new();
        let size = |range: &Range<u64>| (range.end - range.start) as usize;
        // SAFETY: the blocks are live.
        unsafe {
            memory::read(*device, replayed.iter().map(|range| (range.start, size(range))), &mut found)?
        };
        let split = |ranges: &[Range<u64>], mut rest| -> Vec<&[u8]> {
            ranges.iter().filter_map(|range| <[u8]>::split_off(&mut rest, ..size(range))).collect()
        };
        let (expected, found) = (split(recorded, contents), split(replayed, &found));
        let (mut partners, mut is_taken) = (vec![None::<usize>; recorded.len()], vec![false; replayed.len()]);

        // Only the host may have a pointer to a block from before the launch.
        let was_there = |&target: &usize| {
            launch.before.blocks.binary_search_by_key(&recorded[target].start, |block| block.address).is_ok()
        };
        let mut unmoved = (0..recorded.len()).filter(was_there).map(|target| {
            let expected = recorded[target].start;
            Link { target, expected, found: relocation.address(expected), from: (indices[target], 0) }
        });
        let words = expected.iter().flat_map(|contents| contents.as_chunks().0);
        let targets = words.filter_map(|&word| self.target(u64::from_le_bytes(word)));
        let mut links =
            Links::new(recorded.len(), targets.chain(findings.links.iter().map(|link| link.target)));
        while findings.difference.is_none()
            && let Some((link, is_last_word)) =
                links.next(&mut findings.links).or_else(|| Some((unmoved.next()?, true)))
        {
            // The replayed block that a recorded one would be, if the link is a pointer of that.
            let partner = |old: usize| {
                let start = link.found.wrapping_sub(link.expected - recorded[old].start);
                let new = replayed.binary_search_by_key(&start, |range| range.start).ok()?;
                let is_free = !is_taken[new] && found[new].len() == expected[old].len();
                partners[old].map_or(is_free, |known| known == new).then_some((old, new))
            };
            let before = link.target.checked_sub(1).filter(|&old| recorded[old].end == link.expected);
            match (partner(link.target), before.and_then(partner)) {
                (Some((old, _)), _) | (None, Some((old, _))) if partners[old].is_some() => {}
                (Some(_), Some(_)) if !is_last_word => links.doubt(link),
                (Some((old, new)), _) | (None, Some((old, new))) => {
                    (partners[old], is_taken[new], roots[indices[old]]) =
                        (Some(new), true, roots[link.from.0]);
                    links.paired(old);
                    let part =
                        Part { block: indices[old], address: recorded[old].start, bytes: found[new].len() };
                    self.part(&part, expected[old], found[new], findings);
                }
                // A block from before the launch may be gone, and an old pointer may by chance lead to a new one.
                (None, None) if relocation.word(link.expected) == link.found => {}
                (None, None) => {
                    let bytes = expected[link.target].len();
                    let what =
                        format!("it should point at a heap block of {bytes} bytes, and is {:#x}", link.found);
                    findings.difference = Some((link.from.0, link.from.1, what));
                }
            }
        }
        let [old, new] =
            [recorded, replayed].map(|ranges| (ranges.len(), ranges.iter().map(size).sum::<usize>()));
        Ok((old != new).then(|| {
            format!(
                "the heap differs: it was left with {} blocks of {} bytes in all, and now with {} of {}",
                old.0, old.1, new.0, new.1
            )
        }))
    }
}
