//! The heap of `malloc` in kernels. It takes no lock, since the threads of an AMD wavefront cannot wait
//! for each other.
//!
//! A large block is a run of pages. A small one is a slot in a page that holds one size, and that page
//! is free again once its last slot is. So any freed memory can serve any later size.

mod pages;
#[cfg(test)]
mod tests;

use core::ops::Range;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};

pub const PAGE: u64 = 2048;
const LEAST_SLOT: u64 = 32;
const SIZES: usize = (PAGE / LEAST_SLOT).ilog2() as usize;
/// Threads are spread over this many open pages of each size.
const LANES: usize = 64;

/// A page's state is 0 if no block starts in it. Otherwise the bits from here up hold the logarithm of
/// its slots' size, above a bit for each slot in use; or they are 0, above the length of a run.
const SIZE_SHIFT: u64 = 56;
const SLOT_BITS: u64 = (1 << SIZE_SHIFT) - 1;

/// The start of the heap's memory. A bit for each page follows, then each one's state, then the pages.
#[repr(C)]
pub struct Header {
    pub layout: Layout,
    pub statistics: Statistics,
    /// The size of the last request that failed, and how many failures were reported.
    pub refused: AtomicU64,
    pub reports: AtomicU64,
    /// Where the search for free pages starts.
    rover: AtomicU64,
    open: [[AtomicU32; LANES]; SIZES],
}

/// What the host writes over the zeroed bookkeeping.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Layout {
    pub first_page: u64,
    pub pages: u64,
    pub keeps_statistics: u64,
}

#[repr(C)]
#[derive(Default)]
pub struct Statistics {
    pub allocations: AtomicU64,
    pub frees: AtomicU64,
    pub failures: AtomicU64,
    /// These three count what was asked for. The least is kept inverted, so that it can start at 0.
    pub total_bytes: AtomicU64,
    pub not_least_bytes: AtomicU64,
    pub most_bytes: AtomicU64,
    /// These two count whole blocks.
    pub live_bytes: AtomicU64,
    pub peak_bytes: AtomicU64,
}

impl Layout {
    /// For a heap at `address` that can give out `capacity` bytes.
    pub fn new(address: u64, capacity: u64, keeps_statistics: bool) -> Self {
        let first_page = (address + Self::bookkeeping_bytes(capacity)).next_multiple_of(PAGE);
        Self { first_page, pages: capacity.div_ceil(PAGE), keeps_statistics: keeps_statistics.into() }
    }

    pub fn bookkeeping_bytes(capacity: u64) -> u64 {
        let pages = capacity.div_ceil(PAGE);
        size_of::<Header>() as u64 + 8 * (pages.div_ceil(64) + pages)
    }

    pub fn total_bytes(capacity: u64) -> u64 {
        (Self::bookkeeping_bytes(capacity) + 2 * PAGE).saturating_add(capacity)
    }
}

#[derive(Clone, Copy)]
pub struct Heap(*const Header);

impl Heap {
    /// # Safety
    /// The memory was set up as [`Layout`] says, and outlives the value.
    pub unsafe fn at(address: u64) -> Self {
        Self(address as *const Header)
    }

    pub fn header(&self) -> &Header {
        // SAFETY: by the contract of `at`.
        unsafe { &*self.0 }
    }

    fn word(&self, index: u64) -> &AtomicU64 {
        // SAFETY: callers stay within the words that follow the header.
        unsafe { &*self.0.add(1).cast::<AtomicU64>().add(index as usize) }
    }

    fn state(&self, page: u64) -> &AtomicU64 {
        self.word(self.header().layout.pages.div_ceil(64) + page)
    }

    pub fn capacity(&self) -> u64 {
        self.header().layout.pages * PAGE
    }

    pub fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.header().layout.first_page) < self.capacity()
    }

    /// `align` is a power of two, and `thread` any number that differs between threads.
    pub fn allocate(&self, bytes: u64, align: u64, thread: u32) -> Option<u64> {
        let size = bytes.max(align).max(LEAST_SLOT);
        let offset = if size <= PAGE / 2 {
            self.take_slot(size.next_power_of_two().ilog2().into(), thread)
        } else {
            let pages = bytes.div_ceil(PAGE).max(1);
            self.claim(pages, align, thread)
                .inspect(|&page| self.state(page).store(pages, Relaxed))
                .map(|page| page * PAGE)
        };
        let address = offset.map(|offset| self.header().layout.first_page + offset);
        if self.header().layout.keeps_statistics != 0 {
            self.count(bytes, address.and_then(|address| self.size_of(address)));
        }
        address
    }

    fn count(&self, asked: u64, given: Option<u64>) {
        let statistics = &self.header().statistics;
        let Some(given) = given else {
            statistics.failures.fetch_add(1, Relaxed);
            return;
        };
        statistics.allocations.fetch_add(1, Relaxed);
        statistics.total_bytes.fetch_add(asked, Relaxed);
        statistics.not_least_bytes.fetch_max(!asked, Relaxed);
        statistics.most_bytes.fetch_max(asked, Relaxed);
        statistics.peak_bytes.fetch_max(statistics.live_bytes.fetch_add(given, Relaxed) + given, Relaxed);
    }

    fn open_page(&self, log: u64, thread: u32) -> &AtomicU32 {
        &self.header().open[(log - u64::from(LEAST_SLOT.ilog2())) as usize % SIZES][thread as usize % LANES]
    }

    fn take_slot(&self, log: u64, thread: u32) -> Option<u64> {
        let open = self.open_page(log, thread);
        let take_from = |page: u64| {
            let slots = (PAGE >> log).min(SIZE_SHIFT);
            let take = |state: u64| {
                let has_room = state >> SIZE_SHIFT == log && u64::from(state.trailing_ones()) < slots;
                has_room.then_some(state | (state + 1))
            };
            let before = self.state(page).fetch_update(Acquire, Relaxed, take).ok()?;
            Some(page * PAGE + (u64::from(before.trailing_ones()) << log))
        };
        let start_page = || {
            let page = self.claim(1, 1, thread)?;
            self.state(page).store(log << SIZE_SHIFT | 1, Release);
            Some(page * PAGE)
        };
        let pages = self.header().layout.pages;
        let offset = Some(open.load(Relaxed).into())
            .filter(|&page| page < pages)
            .and_then(take_from)
            .or_else(start_page)
            .or_else(|| (0..pages).find_map(take_from))?;
        open.store((offset / PAGE) as u32, Relaxed);
        Some(offset)
    }

    /// Every live block. This reads only the bookkeeping, so it works on a copy of that.
    pub fn blocks(&self) -> impl Iterator<Item = Range<u64>> {
        let Layout { first_page, pages, .. } = self.header().layout;
        let in_use = (0..pages).filter(|&page| self.state(page).load(Relaxed) != 0);
        let starts = in_use.flat_map(move |page| {
            (first_page + page * PAGE..).step_by(LEAST_SLOT as usize).take((PAGE / LEAST_SLOT) as usize)
        });
        starts.filter_map(|start| Some(start..start + self.size_of(start)?))
    }

    /// The size of the live block that starts at an address.
    pub fn size_of(&self, address: u64) -> Option<u64> {
        let offset = self.contains(address).then(|| address - self.header().layout.first_page)?;
        let (state, within) = (self.state(offset / PAGE).load(Relaxed), offset % PAGE);
        match state >> SIZE_SHIFT {
            0 => (state != 0 && within == 0).then_some(state * PAGE),
            log => (within.trailing_zeros() >= log as u32 && (state & SLOT_BITS) >> (within >> log) & 1 != 0)
                .then_some(1 << log),
        }
    }

    /// False if no live block starts there.
    pub fn free(&self, address: u64, thread: u32) -> bool {
        let Some(size) = self.size_of(address) else { return false };
        let header = self.header();
        if header.layout.keeps_statistics != 0 {
            header.statistics.frees.fetch_add(1, Relaxed);
            header.statistics.live_bytes.fetch_sub(size, Relaxed);
        }
        let offset = address - header.layout.first_page;
        let (page, log) = (offset / PAGE, size.trailing_zeros());
        if size >= PAGE {
            self.state(page).store(0, Relaxed);
            self.release(page, size / PAGE);
            return true;
        }
        let slot = 1 << ((offset % PAGE) >> log);
        let left = self.state(page).fetch_and(!slot, AcqRel) & !slot;
        if left & SLOT_BITS == 0 && self.state(page).compare_exchange(left, 0, AcqRel, Relaxed).is_ok() {
            self.release(page, 1);
        } else {
            self.open_page(log.into(), thread).store(page as u32, Relaxed);
        }
        true
    }
}
