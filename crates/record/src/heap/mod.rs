//! Keeps track of what kernels on the CPU device get from `malloc` and its kin.
//!
//! The blocks stay the C library's, since the C++ library and the host may free what a kernel allocated.

mod ledger;

use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ledger::Note;
use outboard_device::cpu::pages::PAGE;
use outboard_libomp::Libomp;

/// While this is not 0, new blocks are cleared: their unwritten bytes would differ from run to run.
static CLEARING: AtomicUsize = AtomicUsize::new(0);

pub fn while_clearing<T>(kernel: impl FnOnce() -> T) -> T {
    CLEARING.fetch_add(1, Relaxed);
    let outcome = kernel();
    CLEARING.fetch_sub(1, Relaxed);
    outcome
}

/// The live blocks, in order.
pub fn blocks() -> Vec<Range<u64>> {
    // A block that was freed behind the ledger's back may have gone back to the system.
    let mut mapped_until = 0;
    let is_mapped = |&(address, Note { bytes, .. }): &(usize, Note)| {
        let (start, end) = (address / PAGE * PAGE, (address + bytes).next_multiple_of(PAGE));
        // SAFETY: with this flag the call only checks the range.
        if end > mapped_until && unsafe { libc::msync(start as _, end - start, libc::MS_ASYNC) } == 0 {
            mapped_until = end;
        }
        end <= mapped_until
    };
    let live = ledger::all().into_iter().filter(is_mapped);
    live.map(|(address, note)| address as u64..(address + note.bytes) as u64).collect()
}

/// Forgets all blocks, and takes these, which are not the C library's, as the live ones.
#[cfg(feature = "command")]
pub fn adopt(restored: impl Iterator<Item = Range<u64>>) {
    // SAFETY: no kernel is running, and the memory that pointed at the blocks has been overwritten.
    ledger::all().into_iter().for_each(|(address, note)| unsafe { release(address as _, note) });
    for range in restored {
        ledger::put(
            range.start as usize,
            Note { bytes: (range.end - range.start) as usize, source: Source::Replay },
        );
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Libc,
    Libomp,
    Replay,
}

/// # Safety
/// `allocate` gives null, or a block of the size that it is asked for.
#[inline]
unsafe fn note(bytes: usize, source: Source, allocate: impl FnOnce(usize) -> *mut c_void) -> *mut c_void {
    let block = allocate(bytes.max(ledger::STEP));
    if !block.is_null() {
        ledger::put(block as usize, Note { bytes: bytes.max(1), source });
        if CLEARING.load(Relaxed) != 0 {
            // SAFETY: passed on from the caller. `realloc` carries a block's slack over.
            unsafe {
                let room =
                    if source == Source::Libc { libc::malloc_usable_size(block) } else { bytes.max(1) };
                block.cast::<u8>().write_bytes(0, room);
            }
        }
    }
    block
}

/// Defines functions that allocate as their namesakes do, on their namesakes' terms.
macro_rules! allocators {
    ($($name:ident($($argument:ident),*): $source:ident, $size:expr, $allocate:expr;)*) => {$(
        unsafe extern "C" fn $name($($argument: usize),*) -> *mut c_void {
            // SAFETY: each allocates the size that it is given.
            unsafe { note($size, Source::$source, $allocate) }
        }
    )*};
}

allocators! {
    malloc(bytes): Libc, bytes, |bytes| libc::malloc(bytes);
    calloc(count, size): Libc, count.saturating_mul(size), |bytes| libc::calloc(1, bytes);
    memalign(alignment, bytes): Libc, bytes, |bytes| libc::memalign(alignment, bytes);
    new(bytes): Libc, bytes, |bytes| demanded(libc::malloc(bytes));
    aligned_new(bytes, alignment): Libc, bytes, |bytes| demanded(libc::memalign(alignment, bytes));
    omp_alloc(bytes, allocator): Libomp, bytes, |bytes| (libomp().omp_aligned_alloc)(ledger::STEP, bytes, allocator);
    omp_aligned_alloc(alignment, bytes, allocator):
        Libomp, bytes, |bytes| (libomp().omp_aligned_alloc)(alignment.max(ledger::STEP), bytes, allocator);
}

unsafe extern "C" fn omp_calloc(count: usize, size: usize, allocator: usize) -> *mut c_void {
    // SAFETY: passed on from the kernel.
    while_clearing(|| unsafe { omp_alloc(count.saturating_mul(size), allocator) })
}

/// No exception can pass through here.
fn demanded(block: *mut c_void) -> *mut c_void {
    if block.is_null() {
        outboard_runtime::report::warn(
            "'new' in a kernel is out of memory, and cannot throw while recording",
        );
        std::process::abort();
    }
    block
}

unsafe extern "C" fn posix_memalign(place: *mut *mut c_void, alignment: usize, bytes: usize) -> c_int {
    let (mut status, mut block) = (0, std::ptr::null_mut());
    // SAFETY: passed on from the kernel.
    unsafe {
        note(bytes, Source::Libc, |bytes| {
            status = libc::posix_memalign(&mut block, alignment, bytes);
            block
        });
        if status == 0 {
            *place = block;
        }
    }
    status
}

unsafe extern "C" fn free(block: *mut c_void) {
    if ledger::take(block as usize).is_none_or(|note| note.source != Source::Replay) {
        // SAFETY: passed on from the kernel.
        unsafe { libc::free(block) }
    }
}

/// # Safety
/// The block is live and no longer used, and the note is its own.
unsafe fn release(block: *mut c_void, note: Note) {
    // SAFETY: passed on from the caller. libomp finds a block's allocator by itself.
    unsafe { if note.source == Source::Libomp { omp_free(block, 0) } else { free(block) } }
}

unsafe extern "C" fn omp_free(block: *mut c_void, allocator: usize) {
    if ledger::take(block as usize).is_none_or(|note| note.source != Source::Replay) {
        // SAFETY: passed on from the kernel.
        unsafe { (libomp().omp_free)(block, allocator) }
    }
}

unsafe extern "C" fn realloc(block: *mut c_void, bytes: usize) -> *mut c_void {
    let old = ledger::take(block as usize);
    // SAFETY: passed on from the kernel.
    unsafe {
        match old {
            _ if block.is_null() => malloc(bytes),
            Some(old @ Note { source: Source::Replay, .. }) => resized(block, old, bytes, malloc(bytes)),
            // The note may be that of an earlier block, which was freed behind the ledger's back.
            Some(_) if CLEARING.load(Relaxed) != 0 => {
                let old = Note { bytes: libc::malloc_usable_size(block), source: Source::Libc };
                resized(block, old, bytes, malloc(bytes))
            }
            _ => {
                let new = libc::realloc(block, if bytes == 0 { 0 } else { bytes.max(ledger::STEP) });
                match old {
                    _ if !new.is_null() => ledger::put(new as usize, Note { bytes, source: Source::Libc }),
                    Some(old) if bytes > 0 => ledger::put(block as usize, old),
                    _ => {}
                }
                new
            }
        }
    }
}

unsafe extern "C" fn omp_realloc(
    block: *mut c_void,
    bytes: usize,
    allocator: usize,
    freer: usize,
) -> *mut c_void {
    let old = ledger::take(block as usize);
    // SAFETY: passed on from the kernel.
    unsafe {
        match old {
            Some(old) if bytes > 0 => resized(block, old, bytes, omp_alloc(bytes, allocator)),
            None if block.is_null() => omp_alloc(bytes, allocator),
            Some(Note { source: Source::Replay, .. }) => std::ptr::null_mut(),
            _ => (libomp().omp_realloc)(block, bytes, allocator, freer),
        }
    }
}

/// Moves a block, which was taken out of the ledger, into a new one, unless that is null.
///
/// # Safety
/// Both blocks are live, with the sizes given.
unsafe fn resized(block: *mut c_void, old: Note, bytes: usize, new: *mut c_void) -> *mut c_void {
    ledger::put(block as usize, old);
    if !new.is_null() {
        // SAFETY: passed on from the caller.
        unsafe {
            new.cast::<u8>().copy_from_nonoverlapping(block.cast(), old.bytes.min(bytes));
            release(block, old);
        }
    }
    new
}

fn libomp() -> &'static Libomp {
    Libomp::find().expect("an image is loaded only after libomp was found")
}

/// The function that a CPU image calls in place of `name`.
pub fn replacement(name: &CStr) -> Option<usize> {
    let function: *const () = match name.to_bytes() {
        b"malloc" => malloc as _,
        b"calloc" => calloc as _,
        b"realloc" => realloc as _,
        b"memalign" | b"aligned_alloc" => memalign as _,
        b"posix_memalign" => posix_memalign as _,
        b"_Znwm" | b"_Znam" => new as _,
        b"_ZnwmSt11align_val_t" | b"_ZnamSt11align_val_t" => aligned_new as _,
        b"omp_alloc" => omp_alloc as _,
        b"omp_aligned_alloc" => omp_aligned_alloc as _,
        b"omp_calloc" => omp_calloc as _,
        b"omp_realloc" => omp_realloc as _,
        b"omp_free" => omp_free as _,
        name if name == b"free" || name.starts_with(b"_ZdlPv") || name.starts_with(b"_ZdaPv") => free as _,
        _ => return None,
    };
    Some(function as usize)
}
