//! The interface of the watch library, which makes a thread's code consult the bits.

use std::ffi::CStr;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;

/// The library's one export, a [`Watch`].
pub const SYMBOL: &CStr = c"OUTBOARD_WATCH";

#[repr(C)]
pub struct Watch {
    /// Comes first, once, after [`crate::reserve`]. False if the system allows no generated code.
    pub start: extern "C" fn(&'static Hooks) -> bool,
    /// From its return on, the calling thread is watched, as are the threads that it starts.
    pub follow: extern "C" fn(),
    /// Undoes `follow`, for work that is not the program's.
    pub leave: extern "C" fn(),
    /// Lets all threads go back to their own code for good.
    pub stop: extern "C" fn(),
    /// Finds the block of the C library's heap that starts at or last before an address: its start and end.
    pub heap_block: extern "C" fn(usize, &mut [usize; 2]) -> bool,
}

/// The hooks run unwatched on the thread that made the access, and can unwind its stack.
#[repr(C)]
pub struct Hooks {
    /// In a worker, stacks and the heap hold no mapped data.
    pub is_worker: bool,
    /// A read of a flagged byte, or a write of a guard, is about to happen. If it gives a tally, that
    /// counts the same instruction's further accesses within its range.
    pub suspect: extern "C" fn(&Access) -> Option<&'static Tally>,
    /// A memory fault. If this returns, the fault is the program's own.
    pub fault: extern "C" fn(&Access),
    /// Finds the variable of a device's image that holds an address: its start and end.
    pub variable_at: extern "C" fn(usize, &mut [usize; 2]) -> bool,
    /// An access is about to reach past the end of the variable that starts at this address.
    pub overrun: extern "C" fn(&Access, usize),
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Access {
    pub address: usize,
    pub bytes: usize,
    pub purpose: Purpose,
}

impl Access {
    pub fn range(&self) -> Range<usize> {
        self.address..self.address + self.bytes
    }
}

/// Compilers load more than a program reads, so what becomes of a load matters.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// A read whose every byte is used.
    Compute,
    /// A read that is only stored elsewhere, and may take in padding.
    Copy,
    /// A read of several values, of which some may be thrown away.
    Pick,
    Write,
    /// A jump to the address.
    Execute,
}

#[repr(C)]
#[derive(Default)]
pub struct Tally {
    pub start: AtomicUsize,
    pub end: AtomicUsize,
    pub count: AtomicUsize,
}
