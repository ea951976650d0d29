//! Functions of the C library that run untranslated, with one look at all that they touch.

use std::collections::BTreeMap;
use std::ffi::{c_char, c_int, c_void};
use std::ops::Range;
use std::sync::{LazyLock, Mutex};

use outboard_shadow::watch::{Access, Purpose};
use outboard_shadow::{ARENA, FLAGGED, set_unwritten, unwritten_runs};

use crate::accesses::check_range;
use crate::{aims, gate, hooks, keeping_errno, regions};

/// The end of each block of the heap, by its start.
pub static HEAP_BLOCKS: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());

/// What runs in place of the function that starts at this address.
pub fn replacement(address: usize) -> Option<usize> {
    macro_rules! pairs {
        ($($original:path => $replacement:path,)*) => { [$(($original as *const () as usize, $replacement as *const () as usize)),*] };
    }
    static PAIRS: LazyLock<[(usize, usize); 16]> = LazyLock::new(|| {
        pairs! {
            libc::memcpy => memmove,
            libc::memmove => memmove,
            libc::mempcpy => mempcpy,
            libc::memset => memset,
            libc::memcmp => memcmp,
            libc::strlen => strlen,
            libc::malloc => malloc,
            libc::calloc => calloc,
            libc::realloc => realloc,
            libc::aligned_alloc => aligned_alloc,
            libc::memalign => memalign,
            libc::posix_memalign => posix_memalign,
            libc::free => free,
            // This library's own calls take its locks.
            gate::follow => nothing,
            crate::stop => crate::stop,
            heap_block => heap_block,
        }
    });
    PAIRS.iter().find(|(original, _)| *original == address).map(|&(_, replacement)| replacement)
}

extern "C" fn nothing() {}

/// A kernel that ends with a jump to one of these seems to have the worker for its caller.
fn check(caller: usize, address: usize, bytes: usize, purpose: Purpose) {
    if let Some(variable) = aims::variable_at(address).filter(|variable| bytes > variable.end - address) {
        (hooks().overrun)(&Access { address, bytes, purpose }, variable.start);
    }
    if purpose == Purpose::Write || hooks().is_worker || !regions::is_outboard(caller) {
        check_range(address, bytes, purpose);
    }
}

unsafe extern "C" fn memmove(to: usize, from: usize, bytes: usize, caller: usize) -> *mut c_void {
    check(caller, from, bytes, Purpose::Copy);
    let is_on_device = hooks().is_worker && ARENA.contains(&to) && ARENA.contains(&from);
    let source = if is_on_device { from..from.saturating_add(bytes).min(ARENA.end) } else { 0..0 };
    let unwritten: Vec<_> = unwritten_runs(source).collect();
    check(caller, to, bytes, Purpose::Write);
    // A copy of what nothing has written is no better.
    for run in unwritten.into_iter().filter(|run| run.len() < bytes) {
        set_unwritten(run.start - from + to..run.end - from + to);
    }
    // SAFETY: it is the program's own call.
    unsafe { libc::memmove(to as _, from as _, bytes) }
}

unsafe extern "C" fn mempcpy(to: usize, from: usize, bytes: usize, caller: usize) -> *mut c_void {
    // SAFETY: it is the program's own call.
    unsafe { memmove(to, from, bytes, caller).wrapping_byte_add(bytes) }
}

unsafe extern "C" fn memset(to: usize, value: c_int, bytes: usize, caller: usize) -> *mut c_void {
    check(caller, to, bytes, Purpose::Write);
    // SAFETY: it is the program's own call.
    unsafe { libc::memset(to as _, value, bytes) }
}

unsafe extern "C" fn memcmp(a: *const u8, b: *const u8, bytes: usize, caller: usize) -> c_int {
    // SAFETY: it is the program's own call, which reads at least up to the first difference.
    unsafe {
        let order = libc::memcmp(a.cast(), b.cast(), bytes);
        let read = if order == 0 {
            bytes
        } else {
            (0..bytes).take_while(|&at| *a.add(at) == *b.add(at)).count() + 1
        };
        [a, b].into_iter().for_each(|side| check(caller, side as usize, read, Purpose::Copy));
        order
    }
}

unsafe extern "C" fn strlen(text: *const c_char, _: usize, _: usize, caller: usize) -> usize {
    // SAFETY: it is the program's own call.
    let length = unsafe { libc::strlen(text) };
    check(caller, text as usize, length + 1, Purpose::Compute);
    length
}

/// Outboard's own blocks are left out, since it may free them while it is not followed.
fn allocated(block: *mut c_void, bytes: usize, caller: usize) -> *mut c_void {
    let start = block as usize;
    if start != 0 && !hooks().is_worker && !regions::is_outboard(caller) {
        keeping_errno(|| {
            let mut blocks = HEAP_BLOCKS.lock().unwrap();
            evict(&mut blocks, start..start + bytes);
            blocks.insert(start, start + bytes);
        });
    }
    block
}

/// The range is in new hands. Code that is not followed may have freed what was there.
pub fn evict(blocks: &mut BTreeMap<usize, usize>, range: Range<usize>) {
    while let Some((&old, _)) = blocks.range(..range.end).next_back().filter(|(_, end)| **end > range.start) {
        blocks.remove(&old);
    }
}

/// Gives the size that the block had.
fn release(block: *mut c_void) -> Option<usize> {
    let start = Some(block as usize).filter(|&start| start != 0 && !hooks().is_worker)?;
    keeping_errno(|| {
        let end = HEAP_BLOCKS.lock().unwrap().remove(&start)?;
        FLAGGED.fill(start..end, false);
        Some(end - start)
    })
}

pub extern "C" fn heap_block(address: usize, block: &mut [usize; 2]) -> bool {
    let blocks = HEAP_BLOCKS.lock().unwrap();
    blocks.range(..=address).next_back().map(|(&start, &end)| *block = [start, end]).is_some()
}

/// Defines calls that make a block of the size on the right.
macro_rules! allocators {
    ($($name:ident($($argument:ident),*) $(, $unused:ident)* => $bytes:expr;)*) => {$(
        extern "C" fn $name($($argument: usize,)* $($unused: usize,)* caller: usize) -> *mut c_void {
            // SAFETY: it is the program's own call.
            allocated(unsafe { libc::$name($($argument),*) }, $bytes, caller)
        }
    )*};
}

allocators! {
    malloc(bytes), _second, _third => bytes;
    calloc(count, bytes), _third => count.wrapping_mul(bytes);
    aligned_alloc(alignment, bytes), _third => bytes;
    memalign(alignment, bytes), _third => bytes;
}

unsafe extern "C" fn posix_memalign(
    block: *mut *mut c_void,
    alignment: usize,
    bytes: usize,
    caller: usize,
) -> c_int {
    // SAFETY: it is the program's own call.
    let status = unsafe { libc::posix_memalign(block, alignment, bytes) };
    if status == 0 {
        check_range(block as usize, size_of::<usize>(), Purpose::Write);
        // SAFETY: the call has just written it.
        allocated(unsafe { *block }, bytes, caller);
    }
    status
}

unsafe extern "C" fn realloc(old: *mut c_void, bytes: usize, _: usize, caller: usize) -> *mut c_void {
    let old_bytes = release(old);
    // SAFETY: it is the program's own call.
    let new = unsafe { libc::realloc(old, bytes) };
    if let Some(old_bytes) = old_bytes.filter(|_| new.is_null() && bytes > 0) {
        allocated(old, old_bytes, caller);
    }
    allocated(new, bytes, caller)
}

unsafe extern "C" fn free(block: *mut c_void) {
    release(block);
    // SAFETY: it is the program's own call.
    unsafe { libc::free(block) }
}
