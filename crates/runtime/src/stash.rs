//! Lets a thread free and allocate again the same few blocks without the device's lock.
//!
//! A stashed block stays allocated as far as the device's memory knows. Its state is in a word that
//! both its thread and, under the lock, any other can reach.

use outboard_device::DeviceAddress;
use outboard_device::sync::atomic::AtomicU64;
use outboard_device::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::pool::{PoolLimits, class_of};

/// The size classes up to 4 MiB.
const CLASSES: usize = 56;
const WAYS: usize = 4;
const MOST_BYTES: usize = 32 << 20;
/// Set in a block's word, beside its address, while the program does not own it.
const STASHED: u64 = 1;

/// A block's word. It is 0, or another block's, once the thread has forgotten the block.
#[derive(Clone, Copy, Debug)]
pub struct Tag(&'static AtomicU64);

impl Tag {
    /// Takes a block that the program has freed away from its thread.
    pub fn reclaim(self, address: DeviceAddress) -> bool {
        self.0.compare_exchange(address | STASHED, 0, AcqRel, Relaxed).is_ok()
    }

    /// Makes the thread forget a block that the program frees. False if it was freed before.
    pub fn revoke(self, address: DeviceAddress) -> bool {
        self.0.compare_exchange(address, 0, AcqRel, Acquire) != Err(address | STASHED)
    }
}

pub struct Stash {
    words: &'static [AtomicU64; CLASSES * WAYS],
    /// From a hash of an address to the word that was last used for it.
    hints: [u8; 256],
    /// How many ways of each class may be used, and which is replaced next.
    ways: [(u8, u8); CLASSES],
    /// What further ways may add up to.
    spare_bytes: usize,
    largest_block: usize,
}

#[inline]
fn hash(address: DeviceAddress) -> usize {
    (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as usize
}

impl Stash {
    pub fn new(limits: PoolLimits) -> Self {
        Self {
            words: Box::leak(Box::new(std::array::from_fn(|_| AtomicU64::new(0)))),
            hints: [0; 256],
            ways: [(0, 0); CLASSES],
            spare_bytes: MOST_BYTES.min(limits.idle_bytes / 32),
            largest_block: limits.largest_block,
        }
    }

    #[inline]
    pub fn take(&mut self, bytes: usize) -> Option<DeviceAddress> {
        let first = class_of(bytes.min(MOST_BYTES)).0 * WAYS;
        let words = self.words.get(first..first + WAYS)?;
        let (way, word) =
            words.iter().map(|word| word.load(Relaxed)).enumerate().find(|(_, word)| word & STASHED != 0)?;
        let address = word - STASHED;
        words[way].compare_exchange(word, address, Acquire, Relaxed).ok()?;
        self.hints[hash(address)] = (first + way) as u8;
        Some(address)
    }

    /// False if the block is not one that this thread remembers.
    #[inline]
    pub fn give(&mut self, address: DeviceAddress) -> bool {
        let word = self.words.get(usize::from(self.hints[hash(address)]));
        let own = word.filter(|word| word.load(Relaxed) == address && address & STASHED == 0);
        own.map(|word| word.store(address | STASHED, Release)).is_some()
    }

    /// Remembers a new block, if there is room. The device's lock is held.
    pub fn remember(&mut self, address: DeviceAddress, bytes: usize) -> Option<Tag> {
        let (class, class_bytes) = class_of(bytes);
        let (ways, next) = self.ways.get_mut(class).filter(|_| bytes <= self.largest_block)?;
        if usize::from(*ways) < WAYS && class_bytes <= self.spare_bytes {
            (*next, *ways, self.spare_bytes) = (*ways, *ways + 1, self.spare_bytes - class_bytes);
        }
        let index = class * WAYS + usize::from(next.checked_rem(*ways)?);
        *next = next.wrapping_add(1);
        // `take` has just found no stashed block in this class, so none is lost here.
        self.words[index].store(address, Relaxed);
        self.hints[hash(address)] = index as u8;
        Some(Tag(&self.words[index]))
    }
}
