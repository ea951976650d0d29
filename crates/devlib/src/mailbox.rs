//! Carries text from a GPU to the host, through a ring of words in host memory that outlives a fault.
//!
//! A letter is a header word, a `printf` format, and its arguments. Text is a word with its length,
//! then its bytes. The header is written last, and the reader zeroes what it has read.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::format::{Argument, Precision, next_conversion};

pub const WORDS: usize = 1 << 19;

#[repr(C)]
pub struct Mailbox {
    /// The words that the host has read so far.
    pub taken: AtomicU64,
    /// Nonzero once a letter has found no room.
    pub overflowed: AtomicU64,
    ring: [AtomicU64; WORDS],
}

/// The upper half of a header. The lower is the letter's length in words.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Output = 1,
    Warning = 2,
    /// The kernel ends with a fault next.
    Error = 3,
}

impl Mailbox {
    pub fn word(&self, position: u64) -> &AtomicU64 {
        &self.ring[position as usize % WORDS]
    }

    /// Posts a letter. `publish` must order the writes before it ahead of those after it, for the host.
    ///
    /// # Safety
    /// `arguments` are those that the format asks for, each aligned to 4 bytes.
    pub unsafe fn post(
        &self,
        posted: &AtomicU64,
        kind: Kind,
        format: &[u8],
        arguments: *const u32,
        publish: fn(),
    ) {
        let mut length = 1;
        // SAFETY: passed on from the caller.
        unsafe { spell(format, arguments, &mut |_| length += 1) };
        let fits = |start: u64| start + length <= self.taken.load(Relaxed) + WORDS as u64;
        let Ok(start) = posted.fetch_update(Relaxed, Relaxed, |start| fits(start).then_some(start + length))
        else {
            return self.overflowed.store(1, Relaxed);
        };
        // Another thread may change a text meanwhile, so the letter is held to its measured length.
        let mut places = start + 1..start + length;
        let mut write =
            |word| places.next().into_iter().for_each(|place| self.word(place).store(word, Relaxed));
        // SAFETY: passed on from the caller.
        unsafe { spell(format, arguments, &mut write) };
        publish();
        self.word(start).store((kind as u64) << 32 | length, Relaxed);
    }
}

/// # Safety
/// `text` ends with a zero, or has `most` bytes.
pub unsafe fn bytes_of<'a>(text: *const u8, most: usize) -> &'a [u8] {
    // SAFETY: passed on from the caller.
    unsafe { core::slice::from_raw_parts(text, (0..most).take_while(|&at| *text.add(at) != 0).count()) }
}

fn spell_text(text: &[u8], emit: &mut impl FnMut(u64)) {
    emit(text.len() as u64);
    for word in text.chunks(8) {
        emit(word.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)));
    }
}

/// Gives `emit` the words of a letter, without its header.
unsafe fn spell(format: &[u8], mut arguments: *const u32, emit: &mut impl FnMut(u64)) {
    // SAFETY: the caller vouches for the arguments.
    let mut half = || unsafe {
        arguments = arguments.add(1);
        u64::from(*arguments.sub(1))
    };
    spell_text(format, emit);
    let mut position = 0;
    while let Some(conversion) = next_conversion(format, position) {
        position = conversion.end;
        let mut star = 0;
        for _ in 0..conversion.stars {
            star = half();
            emit(star);
        }
        match conversion.argument {
            Argument::Nothing => {}
            Argument::Int => emit(half()),
            Argument::Long | Argument::Double | Argument::Count => emit(half() | half() << 32),
            Argument::Text => {
                let most = match conversion.precision {
                    Precision::Absent => usize::MAX,
                    Precision::Given(most) => most,
                    Precision::LastStar => star as i32 as usize,
                };
                match (half() | half() << 32) as *const u8 {
                    text if text.is_null() => spell_text(b"(null)", emit),
                    // SAFETY: the caller vouches for the arguments.
                    text => spell_text(unsafe { bytes_of(text, most) }, emit),
                }
            }
        }
    }
}
