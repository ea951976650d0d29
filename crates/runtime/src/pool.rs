//! Keeps device memory for reuse. It never calls the device: it says what it lacks and what it has
//! to spare, and its owner makes those calls outside the lock.

use std::collections::VecDeque;

use outboard_device::{ALLOCATION_ALIGNMENT, DeviceAddress};

/// Blocks up to this size are cut from slabs.
const LARGEST_SLAB_BLOCK: usize = 32 << 10;
const SMALLEST_SLAB: usize = 64 << 10;
const LARGEST_SLAB: usize = 2 << 20;
/// Above this, rounding up to a size class would waste too much.
const FINE_FROM: usize = 16 << 20;
const FINE_STEP: usize = 2 << 20;
/// From this size, the device is told that a kept extent's contents are of no use.
const DISCARD_FROM: usize = 32 << 20;
/// No machine has this much, and below it rounding cannot overflow.
const LARGEST_REQUEST: usize = 1 << 60;

#[derive(Clone, Copy, Debug)]
pub struct PoolLimits {
    /// The most bytes kept that nothing uses.
    pub idle_bytes: usize,
    /// Larger blocks go straight back to the device.
    pub largest_block: usize,
}

/// One allocation of the device's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    pub address: DeviceAddress,
    pub bytes: usize,
}

/// Aligned to its size rounded up to a power of two, or to [`ALLOCATION_ALIGNMENT`] if that is less.
#[derive(Debug)]
pub struct Block {
    pub address: DeviceAddress,
    source: Source,
}

impl Block {
    /// The index of the slab that the block was cut from.
    #[inline]
    pub fn slab(&self) -> Option<usize> {
        if let Source::Slab(index) = self.source { Some(index) } else { None }
    }

    /// The block whose address and [`Block::slab`] these were.
    #[inline]
    pub fn in_slab(slab: usize, address: DeviceAddress) -> Self {
        Self { address, source: Source::Slab(slab) }
    }
}

#[derive(Debug)]
enum Source {
    Slab(usize),
    Extent { bytes: usize },
}

/// The pool needs an extent of this many bytes.
#[derive(Debug)]
pub struct Shortfall(pub usize);

/// Extents that the pool's owner must act on.
#[derive(Debug, Default)]
pub struct Spare {
    pub to_free: Vec<Extent>,
    /// To be discarded, and then supplied again.
    pub to_discard: Vec<Extent>,
}

struct Slab {
    extent: Extent,
    class: usize,
    block_bytes: usize,
    /// The offset of the first block that was never handed out.
    untouched: usize,
    returned: Vec<DeviceAddress>,
    in_use: usize,
    /// Its place in its class's `open` list, while it has room.
    position: usize,
}

impl Slab {
    #[inline]
    fn is_full(&self) -> bool {
        self.returned.is_empty() && self.untouched + self.block_bytes > self.extent.bytes
    }
}

#[derive(Default)]
struct Class {
    /// Slabs with room.
    open: Vec<usize>,
    slabs: usize,
    /// Oldest first, each with the time at which it came.
    idle: VecDeque<(Extent, u64)>,
}

/// The index and size of the smallest class that holds `bytes`: powers of two up to 256, then four
/// classes to each doubling.
#[inline]
pub fn class_of(bytes: usize) -> (usize, usize) {
    if bytes <= ALLOCATION_ALIGNMENT {
        let size = bytes.max(16).next_power_of_two();
        return (size.ilog2() as usize - 4, size);
    }
    let step = (bytes - 1).ilog2().max(10) - 2;
    let steps = ((bytes - 1) >> step) + 1;
    (3 + (step as usize - 8) * 4 + steps, steps << step)
}

pub struct Pool {
    limits: PoolLimits,
    classes: Vec<Class>,
    slabs: slab::Slab<Slab>,
    idle_bytes: usize,
    clock: u64,
    spare: Spare,
}

impl Pool {
    pub fn new(limits: PoolLimits) -> Self {
        let (classes, slabs) = Default::default();
        Self { limits, classes, slabs, idle_bytes: 0, clock: 0, spare: Spare::default() }
    }

    /// Whether each block is one allocation of the device's, of just its size.
    #[inline]
    pub fn is_off(&self) -> bool {
        self.limits.largest_block == 0
    }

    #[inline]
    fn class(&mut self, index: usize) -> &mut Class {
        if index >= self.classes.len() {
            self.classes.resize_with(index + 1, Class::default);
        }
        &mut self.classes[index]
    }

    #[inline(always)]
    pub fn take(&mut self, bytes: usize) -> Result<Block, Shortfall> {
        if bytes > LARGEST_SLAB_BLOCK.min(self.limits.largest_block) {
            let Extent { address, bytes } = self.take_extent(bytes)?;
            return Ok(Block { address, source: Source::Extent { bytes } });
        }
        let (class, block_bytes) = class_of(bytes);
        let index = match self.class(class).open.last() {
            Some(&index) => index,
            None => self.open_slab(class, block_bytes)?,
        };
        let slab = &mut self.slabs[index];
        let address = slab.returned.pop().unwrap_or_else(|| {
            slab.untouched += block_bytes;
            slab.extent.address + (slab.untouched - block_bytes) as u64
        });
        slab.in_use += 1;
        if slab.is_full() {
            self.classes[class].open.pop();
        }
        Ok(Block { address, source: Source::Slab(index) })
    }

    #[cold]
    fn open_slab(&mut self, class: usize, block_bytes: usize) -> Result<usize, Shortfall> {
        let extent =
            self.take_extent((SMALLEST_SLAB << self.classes[class].slabs.min(8)).min(LARGEST_SLAB))?;
        let slab =
            Slab { extent, class, block_bytes, untouched: 0, returned: Vec::new(), in_use: 0, position: 0 };
        let index = self.slabs.insert(slab);
        self.classes[class].slabs += 1;
        self.classes[class].open.push(index);
        Ok(index)
    }

    fn take_extent(&mut self, bytes: usize) -> Result<Extent, Shortfall> {
        if bytes > LARGEST_REQUEST {
            return Err(Shortfall(bytes));
        }
        let (class, class_bytes) = class_of(bytes);
        let largest = if self.is_off() { bytes } else { usize::MAX };
        let idle = &mut self.class(class).idle;
        let fits = |(extent, _): &(Extent, u64)| (bytes..=largest).contains(&extent.bytes);
        match idle.iter().rposition(fits).and_then(|at| idle.remove(at)) {
            Some((extent, _)) => {
                self.idle_bytes -= extent.bytes;
                Ok(extent)
            }
            None if self.is_off() => Err(Shortfall(bytes)),
            None if bytes > FINE_FROM => Err(Shortfall(bytes.next_multiple_of(FINE_STEP))),
            None => Err(Shortfall(class_bytes)),
        }
    }

    /// Adds an extent, so that the request that fell short can be repeated.
    pub fn supply(&mut self, extent: Extent) {
        self.clock += 1;
        self.idle_bytes += extent.bytes;
        let time = self.clock;
        self.class(class_of(extent.bytes).0).idle.push_back((extent, time));
    }

    #[inline]
    pub fn give(&mut self, block: Block) {
        let index = match block.source {
            Source::Extent { bytes } => return self.give_extent(Extent { address: block.address, bytes }),
            Source::Slab(index) => index,
        };
        let slab = &mut self.slabs[index];
        let open = &mut self.classes[slab.class].open;
        if slab.is_full() {
            slab.position = open.len();
            open.push(index);
        }
        slab.returned.push(block.address);
        slab.in_use -= 1;
        // One small slab stays open, so that a map in a loop does not open one each time.
        if slab.in_use == 0 && (open.len() > 1 || slab.extent.bytes > SMALLEST_SLAB * 8) {
            self.close_slab(index);
        }
    }

    #[cold]
    fn close_slab(&mut self, index: usize) {
        let slab = self.slabs.remove(index);
        let class = &mut self.classes[slab.class];
        class.slabs -= 1;
        class.open.swap_remove(slab.position);
        if let Some(&moved) = class.open.get(slab.position) {
            self.slabs[moved].position = slab.position;
        }
        self.give_extent(slab.extent);
    }

    fn give_extent(&mut self, extent: Extent) {
        if extent.bytes > self.limits.largest_block.min(self.limits.idle_bytes) {
            self.spare.to_free.push(extent);
        } else if extent.bytes >= DISCARD_FROM {
            self.spare.to_discard.push(extent);
        } else {
            self.keep(extent);
        }
    }

    /// Adds an extent, and spares the oldest ones if that passes the limit.
    pub fn keep(&mut self, extent: Extent) {
        self.supply(extent);
        self.shrink_to(self.limits.idle_bytes);
    }

    fn shrink_to(&mut self, limit: usize) {
        while self.idle_bytes > limit {
            let oldest = self
                .classes
                .iter_mut()
                .filter(|class| !class.idle.is_empty())
                .min_by_key(|class| class.idle[0].1);
            let (extent, _) =
                oldest.and_then(|class| class.idle.pop_front()).expect("idle bytes are in some class");
            self.idle_bytes -= extent.bytes;
            self.spare.to_free.push(extent);
        }
    }

    /// Spares everything that is not in use.
    pub fn trim(&mut self) {
        let empty: Vec<usize> =
            self.slabs.iter().filter(|(_, slab)| slab.in_use == 0).map(|(index, _)| index).collect();
        empty.into_iter().for_each(|index| self.close_slab(index));
        self.shrink_to(0);
        self.spare.to_free.append(&mut self.spare.to_discard);
    }

    #[inline]
    pub fn take_spare(&mut self) -> Option<Spare> {
        let any = !self.spare.to_free.is_empty() || !self.spare.to_discard.is_empty();
        any.then(|| std::mem::take(&mut self.spare))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn blocks_are_aligned_and_disjoint_and_all_memory_goes_back(
            steps in prop::collection::vec((any::<bool>(), 0u32..27, any::<usize>()), 0..300),
            idle_bytes in prop::sample::select(vec![0, 1 << 20, 1 << 30]),
            largest_block in prop::sample::select(vec![0, 8192, usize::MAX]),
        ) {
            let mut pool = Pool::new(PoolLimits { idle_bytes, largest_block });
            let (mut extents, mut next, mut blocks) = (BTreeMap::new(), 256, Vec::<(Block, usize)>::new());
            let settle = |pool: &mut Pool, extents: &mut BTreeMap<u64, usize>| {
                while let Some(spare) = pool.take_spare() {
                    spare.to_free.iter().for_each(|freed| assert_eq!(extents.remove(&freed.address), Some(freed.bytes)));
                    spare.to_discard.into_iter().for_each(|extent| pool.keep(extent));
                }
            };
            for (give, scale, random) in steps {
                if give && !blocks.is_empty() {
                    pool.give(blocks.swap_remove(random % blocks.len()).0);
                } else {
                    let bytes = 1 + random % (1 << scale);
                    let block = pool.take(bytes).or_else(|Shortfall(bytes)| {
                        extents.insert(next, bytes);
                        pool.supply(Extent { address: next, bytes });
                        next += bytes.next_multiple_of(256) as u64;
                        pool.take(1 + random % (1 << scale))
                    }).unwrap();
                    let (start, end) = (block.address, block.address + bytes as u64);
                    let (&extent, &extent_bytes) = extents.range(..=start).next_back().unwrap();
                    prop_assert!(end <= extent + extent_bytes as u64);
                    prop_assert_eq!(start as usize % bytes.next_power_of_two().min(256), 0);
                    prop_assert!(blocks.iter().all(|(other, size)| end <= other.address || other.address + *size as u64 <= start));
                    blocks.push((block, bytes));
                }
                settle(&mut pool, &mut extents);
                prop_assert!(pool.idle_bytes <= idle_bytes);
            }
            blocks.into_iter().for_each(|(block, _)| pool.give(block));
            settle(&mut pool, &mut extents);
            pool.trim();
            settle(&mut pool, &mut extents);
            prop_assert!(extents.is_empty());
        }
    }
}
