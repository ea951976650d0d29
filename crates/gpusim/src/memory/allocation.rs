//! One allocation and the bytes behind it.

use std::alloc::Layout;
use std::fmt;
use std::sync::RwLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU16, AtomicU32, AtomicU64};

pub(super) const ALIGNMENT: u64 = 256;
/// What memory holds before anything is written to it.
pub(crate) const POISON: u8 = 0xA5;
/// Filling all of a huge allocation would make the host commit pages that are never used.
const MOST_POISONED_BYTES: usize = 1 << 20;

/// Who an allocation belongs to: a context, an agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Device,
    /// A module's variable. Kernels cannot write to a constant one.
    Variable {
        constant: bool,
    },
    /// From `malloc` in a kernel.
    Heap,
    Pinned,
    Managed,
    Registered {
        read_only: bool,
    },
}

impl Kind {
    pub fn is_host_visible(self) -> bool {
        matches!(self, Self::Pinned | Self::Managed | Self::Registered { .. })
    }
}

pub(super) struct Backing {
    address: u64,
    /// `None` if the bytes are someone else's.
    layout: Option<Layout>,
}

impl Backing {
    pub fn allocate(len: u64) -> Option<Self> {
        let layout = Layout::from_size_align(len.max(1) as usize, ALIGNMENT as usize).ok()?;
        // SAFETY: the layout's size is not zero.
        let bytes = std::ptr::NonNull::new(unsafe { std::alloc::alloc(layout) })?;
        // SAFETY: the count is within the new allocation.
        unsafe { bytes.write_bytes(POISON, layout.size().min(MOST_POISONED_BYTES)) };
        Some(Self { address: bytes.as_ptr() as u64, layout: Some(layout) })
    }

    pub fn borrowed(address: u64) -> Self {
        Self { address, layout: None }
    }

    pub fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for Backing {
    fn drop(&mut self) {
        if let Some(layout) = self.layout {
            // SAFETY: `allocate` got this address with this layout.
            unsafe { std::alloc::dealloc(self.address as *mut u8, layout) };
        }
    }
}

/// Its bytes last as long as the value, even after it is freed, so a late access is a reported fault
/// and never a crash.
pub struct Allocation {
    pub start: u64,
    pub len: u64,
    pub kind: Kind,
    pub owner: Owner,
    /// Unique within the address space.
    pub serial: u64,
    backing: Backing,
    live: AtomicBool,
    guests: RwLock<Option<Vec<Owner>>>,
}

impl Allocation {
    pub(super) fn new(start: u64, len: u64, kind: Kind, owner: Owner, backing: Backing) -> Self {
        Self {
            start,
            len,
            kind,
            owner,
            serial: 0,
            backing,
            live: AtomicBool::new(true),
            guests: RwLock::default(),
        }
    }

    /// From now on, only these and the owner can reach it, whatever its kind.
    pub fn admit(&self, guests: Vec<Owner>) {
        *self.guests.write().unwrap() = Some(guests);
    }

    pub fn guests(&self) -> Option<Vec<Owner>> {
        self.guests.read().unwrap().clone()
    }

    pub fn end(&self) -> u64 {
        self.start + self.len
    }

    pub fn is_live(&self) -> bool {
        self.live.load(Relaxed)
    }

    /// Whether it was live until now.
    pub(super) fn retire(&self) -> bool {
        self.live.swap(false, Relaxed)
    }

    pub(super) fn holds(&self, address: u64, len: u64) -> bool {
        let offset = address.wrapping_sub(self.start);
        offset < self.len && len <= self.len - offset
    }

    /// Where the byte at `address` really is.
    pub(super) fn host_address(&self, address: u64) -> u64 {
        self.backing.address + (address - self.start)
    }

    /// Sets the first bytes, and clears the rest. For memory that no work can know of yet.
    pub fn initialize(&self, contents: &[u8]) {
        let bytes = self.backing.address as *mut u8;
        assert!(contents.len() as u64 <= self.len && self.backing.layout.is_some());
        // SAFETY: both writes are within the backing, which this allocation owns.
        unsafe {
            bytes.write_bytes(0, self.len as usize);
            bytes.copy_from_nonoverlapping(contents.as_ptr(), contents.len());
        }
    }
}

impl fmt::Display for Allocation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let what = match self.kind {
            Kind::Device => "device allocation",
            Kind::Variable { constant: false } => "variable",
            Kind::Variable { constant: true } => "constant",
            Kind::Heap => "heap block",
            Kind::Pinned => "pinned allocation",
            Kind::Managed => "managed allocation",
            Kind::Registered { .. } => "registered range",
        };
        write!(f, "the {what} of {} bytes at {:#x}", self.len, self.start)
    }
}

/// An aligned cell of 1, 2, 4 or 8 bytes that other host threads may use at the same time.
pub(crate) struct Word<'a> {
    address: u64,
    size: u64,
    lifetime: std::marker::PhantomData<&'a ()>,
}

macro_rules! as_atomic {
    ($word:expr, |$atomic:ident| $body:expr) => {
        as_atomic!($word, $atomic, $body, 1 => AtomicU8, 2 => AtomicU16, 4 => AtomicU32, _ => AtomicU64)
    };
    ($word:expr, $atomic:ident, $body:expr, $($size:pat => $type:ty),*) => {
        match $word.size {$(
            $size => {
                // SAFETY: `Word::new` requires a valid cell that is aligned to its size.
                let $atomic = unsafe { <$type>::from_ptr($word.address as *mut _) };
                $body
            }
        )*}
    };
}

#[allow(clippy::unnecessary_cast, reason = "each body is expanded for four widths")]
impl Word<'_> {
    /// # Safety
    /// `size` bytes at `address` must be aligned to `size`, and valid while the value lives.
    pub(super) unsafe fn new(address: u64, size: u64) -> Self {
        Self { address, size, lifetime: std::marker::PhantomData }
    }

    pub fn load(&self) -> u64 {
        as_atomic!(self, |cell| cell.load(Acquire) as u64)
    }

    pub fn store(&self, value: u64) {
        as_atomic!(self, |cell| cell.store(value as _, Release))
    }

    /// Gives the old value.
    pub fn update(&self, change: impl Fn(u64) -> u64) -> u64 {
        as_atomic!(self, |cell| {
            let (Ok(old) | Err(old)) = cell.fetch_update(SeqCst, SeqCst, |old| Some(change(old as u64) as _));
            old as u64
        })
    }
}
