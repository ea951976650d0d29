//! Copies and fills of host memory, shared among threads when they are large.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::machine;

/// A thread may be worth starting for this much work.
const BYTES_PER_THREAD: usize = 2 << 20;
/// And is if that takes this long: memory in the cache goes ten times as fast as memory never touched.
const TIME_PER_THREAD: Duration = Duration::from_micros(100);
/// How much the caller does alone, to see the pace.
const SAMPLE: usize = 256 << 10;
/// One huge page, so that threads seldom fault on the same one.
const CHUNK: usize = 2 << 20;
/// A few threads already use up a memory controller.
const MAX_THREADS: usize = 8;

/// How much of a chunk is compared at a time.
const COMPARED: usize = 16 << 10;
/// A chunk that takes this many page faults is on pages that were never written.
const MANY_FAULTS: i64 = 64;

#[inline]
fn is_worth_sharing(to: usize, from: usize, bytes: usize) -> bool {
    bytes >= 2 * BYTES_PER_THREAD && to.abs_diff(from) >= bytes
}

/// # Safety
/// Both ranges are valid. They may overlap.
#[inline]
pub unsafe fn copy(to: *mut u8, from: *const u8, bytes: usize) {
    let (to, from) = (to as usize, from as usize);
    // SAFETY: each part lies within both ranges, and parts are independent unless the ranges overlap.
    let part =
        move |at: usize, bytes| unsafe { std::ptr::copy((from + at) as *const u8, (to + at) as _, bytes) };
    if is_worth_sharing(to, from, bytes) { share_freely(bytes, part) } else { part(0, bytes) }
}

/// As [`copy`], into the program's own memory, whose pages may never have been written.
///
/// # Safety
/// As for [`copy`].
#[inline]
pub unsafe fn copy_back(to: *mut u8, from: *const u8, bytes: usize) {
    let (to, from) = (to as usize, from as usize);
    if !is_worth_sharing(to, from, bytes) {
        // SAFETY: passed on from the caller.
        return unsafe { std::ptr::copy(from as *const u8, to as _, bytes) };
    }
    // SAFETY: each part lies within both ranges, which do not overlap.
    share(bytes, move |at, bytes| unsafe {
        // Much that comes back was only read. Comparing is quicker than writing, and dirties no page.
        let is_same = |&offset: &usize| {
            libc::memcmp((to + offset) as _, (from + offset) as _, COMPARED.min(at + bytes - offset)) == 0
        };
        let Some(changed) = (at..at + bytes).step_by(COMPARED).find(|offset| !is_same(offset)) else {
            return Helping::Pays;
        };
        let faults = machine::page_faults();
        std::ptr::copy_nonoverlapping(
            (from + changed) as *const u8,
            (to + changed) as _,
            at + bytes - changed,
        );
        // Replacing a page that was only read interrupts every other thread of the process.
        if machine::page_faults() - faults > MANY_FAULTS { Helping::Hurts } else { Helping::Pays }
    });
}

#[derive(PartialEq)]
enum Helping {
    Pays,
    Hurts,
}

/// # Safety
/// The range is valid.
pub unsafe fn fill(to: *mut u8, value: u8, bytes: usize) {
    let to = to as usize;
    // SAFETY: each part lies within the range.
    let part = move |at: usize, bytes| unsafe { std::ptr::write_bytes((to + at) as *mut u8, value, bytes) };
    if bytes < 2 * BYTES_PER_THREAD { part(0, bytes) } else { share_freely(bytes, part) }
}

fn share_freely(bytes: usize, part: impl Fn(usize, usize) + Copy + Send + 'static) {
    share(bytes, move |at, bytes| {
        part(at, bytes);
        Helping::Pays
    });
}

/// Calls `part` on every chunk. The caller works too, and waits only for chunks that a helper has
/// taken, so helpers that start late or not at all cost nothing. None outlives its job for long.
#[inline(never)]
fn share(bytes: usize, part: impl Fn(usize, usize) -> Helping + Copy + Send + 'static) {
    #[derive(Default)]
    struct Progress {
        taken: AtomicUsize,
        finished: AtomicUsize,
        starting: Mutex<()>,
    }
    // The end, so that the chunks stay on their huge pages.
    let (started, bytes) = (Instant::now(), bytes - SAMPLE);
    part(bytes, SAMPLE);
    let threads = started.elapsed().div_duration_f64(TIME_PER_THREAD) * (bytes / SAMPLE) as f64;
    let threads =
        (threads as usize).min(bytes.div_ceil(CHUNK)).min(MAX_THREADS).min(machine::cores() as usize);
    let work = move |progress: &Progress, is_helper: bool| {
        loop {
            let at = progress.taken.fetch_add(CHUNK, Ordering::Relaxed);
            if at >= bytes {
                return;
            }
            let length = CHUNK.min(bytes - at);
            let helping = part(at, length);
            progress.finished.fetch_add(length, Ordering::Release);
            if is_helper && helping == Helping::Hurts {
                return;
            }
        }
    };
    let progress = Arc::new(Progress::default());
    // The id of a thread that has ended stands for the caller, so no helper ends until all are unbound.
    let starting = progress.starting.lock().unwrap();
    for _ in 1..threads {
        let progress = Arc::clone(&progress);
        let help = move || {
            work(&progress, true);
            drop(progress.starting.lock());
        };
        std::thread::Builder::new().spawn(help).iter().for_each(machine::unbind);
    }
    drop(starting);
    work(&progress, false);
    while progress.finished.load(Ordering::Acquire) < bytes {
        std::thread::yield_now();
    }
}
