//! The size of each live block, by its address. Noting one takes a plain store, and no lock.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Source;

/// No two blocks start closer together than this.
pub const STEP: usize = 16;
const LEAF: usize = 1 << 13;
/// Two levels of this many reach the end of a 47-bit address space.
const BRANCH: usize = 1 << 15;
const SOURCES: [Source; 3] = [Source::Libc, Source::Libomp, Source::Replay];

type Level<T> = OnceLock<Box<[T]>>;

static ROOT: Level<Level<Level<AtomicU64>>> = OnceLock::new();

#[derive(Clone, Copy)]
pub struct Note {
    /// Not 0.
    pub bytes: usize,
    pub source: Source,
}

fn decode(word: u64) -> Option<Note> {
    (word != 0).then(|| Note { bytes: (word >> 2) as usize, source: SOURCES[word as usize & 3] })
}

#[inline]
fn made<T: Default>(level: &Level<T>, length: usize) -> &[T] {
    level.get_or_init(|| std::iter::repeat_with(T::default).take(length).collect())
}

#[inline]
fn slot(address: usize) -> &'static AtomicU64 {
    let index = address / STEP;
    let branch = &made(&ROOT, BRANCH)[index / LEAF / BRANCH % BRANCH];
    &made(&made(branch, BRANCH)[index / LEAF % BRANCH], LEAF)[index % LEAF]
}

#[inline]
pub fn put(address: usize, note: Note) {
    slot(address).store((note.bytes as u64) << 2 | note.source as u64, Relaxed);
}

/// Only the thread that owns a block touches its slot.
#[inline]
pub fn take(address: usize) -> Option<Note> {
    let slot = slot(address);
    decode(slot.load(Relaxed)).inspect(|_| slot.store(0, Relaxed))
}

/// In order of address.
pub fn all() -> Vec<(usize, Note)> {
    fn entries<T>(first: usize, level: &Level<T>) -> impl Iterator<Item = (usize, &T)> {
        level.get().into_iter().flat_map(move |level| (first * level.len()..).zip(level))
    }
    let leaves = entries(0, &ROOT).flat_map(|(index, branch)| entries(index, branch));
    let slots = leaves.flat_map(|(index, leaf)| entries(index, leaf));
    slots.filter_map(|(index, slot)| Some((index * STEP, decode(slot.load(Relaxed))?))).collect()
}
