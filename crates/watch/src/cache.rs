//! The translations that have been made.
//!
//! They are never moved or overwritten, so threads run them, and search the table, without a lock.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicI32, AtomicUsize, Ordering::Release};

use iced_x86::Register;
use outboard_shadow::{PAGE, overlap};

use crate::assembler::{Assembler, Hole, JUMP, Shared};
use crate::block::Block;
use crate::gate::{self, Site, Task};
use crate::regions::{self, Region};

/// Any jump within it has a 32-bit offset.
const CAPACITY: usize = 2047 << 20;
const TABLE_ENTRIES: usize = 1 << 16;
const HEADER: usize = 16;
/// The negative of an address that no code has.
const NO_ORIGIN: usize = 1 << 63;

pub static CACHE: Mutex<Option<Cache>> = Mutex::new(None);

pub struct Cache {
    shared: Shared,
    unused: Range<usize>,
    /// By their origins.
    translations: BTreeMap<usize, Translation>,
    /// Where the translation of each instruction starts, and the instruction's address, in order.
    places: Vec<(usize, usize)>,
    regions: Vec<Region>,
    is_stopped: bool,
}

struct Translation {
    entry: usize,
    /// The code that it was made from, if that can change. It is then compared each time that it runs.
    source: Option<Box<[u8]>>,
}

pub fn start() -> Option<()> {
    let start = crate::heap::pages(CAPACITY, libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC) as usize;
    (start != 0).then_some(())?;
    let functions = [gate::gate, gate::probe_read, gate::probe_write, gate::stand_in];
    let [gate, probe_read, probe_write, stand_in] = std::array::from_fn(|index| {
        word(start + 8 * index).store(functions[index] as usize, Release);
        start + 8 * index
    });
    let shared = Shared { gate, probe_read, probe_write, stand_in, table: start + PAGE, ..Shared::default() };
    let unused = shared.table + 8 * TABLE_ENTRIES..start + CAPACITY;
    let mut code = Assembler::new(unused.start, shared);
    code.write_shared();
    gate::RETURN.store(code.here(), Release);
    code.leave_function(0);
    let (translations, places, regions) = Default::default();
    let mut cache = Cache { shared: code.shared, unused, translations, places, regions, is_stopped: false };
    cache.append(code)?;
    *CACHE.lock().unwrap() = Some(cache);
    Some(())
}

pub fn with<T>(work: impl FnOnce(&mut Cache) -> T) -> T {
    crate::without_signals(|| work(CACHE.lock().unwrap().as_mut().expect("`start` comes first")))
}

fn word(address: usize) -> &'static AtomicUsize {
    // SAFETY: every caller passes an aligned address in the cache, which is never unmapped.
    unsafe { AtomicUsize::from_ptr(address as _) }
}

fn source(range: Range<usize>) -> &'static [u8] {
    // SAFETY: the range has been translated, and its translation is forgotten when it is unmapped.
    unsafe { std::slice::from_raw_parts(range.start as _, range.len()) }
}

impl Cache {
    /// Where a thread goes to run the code at `origin`. That is the code itself if it has no translation.
    pub fn find(&mut self, origin: usize, jump: Option<usize>, registers: &[usize; 16]) -> usize {
        let is_current = |found: &Translation| {
            found.source.as_deref().is_none_or(|old| old == source(origin..origin + old.len()))
        };
        if self.is_stopped
            || !(self.translations.get(&origin).is_some_and(is_current)
                || self.translate(origin, registers).is_some())
        {
            return origin;
        }
        if let Some((jump, entry)) = jump.zip(self.lasting_entry(origin)) {
            // SAFETY: the jump's offset is aligned, and in the cache.
            unsafe { AtomicI32::from_ptr(jump as _) }.store(Hole(jump).offset_to(entry), Release);
        }
        self.translations[&origin].entry
    }

    fn lasting_entry(&self, origin: usize) -> Option<usize> {
        self.translations.get(&origin).filter(|found| found.source.is_none()).map(|found| found.entry)
    }

    fn translate(&mut self, origin: usize, registers: &[usize; 16]) -> Option<()> {
        let find = |regions: &[Region]| regions.iter().find(|region| region.range.contains(&origin)).cloned();
        let region = find(&self.regions).or_else(|| {
            self.regions = regions::list();
            find(&self.regions)
        })?;
        let (mut code, first) = (
            Assembler::new(self.unused.start, self.shared),
            word(self.shared.table + origin % TABLE_ENTRIES * 8),
        );
        code.raw(&first.load(std::sync::atomic::Ordering::Relaxed).to_le_bytes());
        code.raw(&origin.wrapping_neg().to_le_bytes());
        let (entry, mut block) = (code.here(), Block::new(code, &region, registers));
        let end = block.translate(origin)?;
        let Block { mut code, places, exits, .. } = block;
        for (hole, destination) in exits {
            let known = if destination == origin { Some(entry) } else { self.lasting_entry(destination) };
            code.fill(hole, known.unwrap_or(code.here()));
            if known.is_none() {
                code.enter(self.shared.gate, Register::RAX, Site::leak(destination, 0, Task::Link(hole.0)));
                code.relative(JUMP, self.shared.resume);
            }
        }
        self.append(code)?;
        self.places.extend(places);
        self.translations.insert(
            origin,
            Translation { entry, source: region.is_writable.then(|| source(origin..end).into()) },
        );
        if !region.is_writable {
            first.store(entry, Release);
        }
        Some(())
    }

    fn append(&mut self, code: Assembler) -> Option<()> {
        let bytes = code.finish();
        let end = Some((self.unused.start + bytes.len()).next_multiple_of(HEADER))
            .filter(|&end| end <= self.unused.end)?;
        // SAFETY: this part of the cache has not been used.
        unsafe { std::ptr::copy_nonoverlapping(bytes.as_ptr(), self.unused.start as _, bytes.len()) };
        self.unused.start = end;
        Some(())
    }

    /// The program has unmapped this memory, or changed its protection. Direct jumps stay within a module,
    /// so it is enough that searches no longer find its translations.
    pub fn forget(&mut self, range: Range<usize>) {
        self.regions.retain(|region| overlap(&region.range, &range).is_empty());
        for (_, translation) in self.translations.extract_if(range, |_, _| true) {
            word(translation.entry - 8).store(NO_ORIGIN, Release);
        }
    }

    pub fn stop(&mut self) {
        self.is_stopped = true;
        self.forget(0..usize::MAX);
    }

    /// The program's instruction whose translation holds this address.
    pub fn origin(&self, address: usize) -> Option<usize> {
        let index = self.places.partition_point(|&(start, _)| start <= address).checked_sub(1)?;
        (address < self.unused.start).then_some(self.places[index].1)
    }
}
