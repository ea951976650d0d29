//! Reads host memory that the program may have unmapped, and remembers what flagged bytes held.

use std::collections::BTreeMap;
use std::ops::Range;

use outboard_shadow::{FLAGGED, PAGE, pieces, suspect_runs};

const WINDOW: usize = 64 << 10;
static ZEROS: [u8; PAGE] = [0; PAGE];

/// Keeps the pages that it read last, since ranges come in order and are often short.
#[derive(Default)]
pub struct Reader {
    start: usize,
    bytes: Vec<u8>,
}

impl Reader {
    /// Calls `visit` with the address and the values of each part of the range that can be read.
    pub fn read(&mut self, range: Range<usize>, mut visit: impl FnMut(usize, &[u8])) {
        for piece in pieces(range.clone(), PAGE) {
            if !(self.start..self.start + self.bytes.len()).contains(&piece.start) {
                self.start = piece.start / PAGE * PAGE;
                self.bytes.resize((range.end.next_multiple_of(PAGE) - self.start).min(WINDOW), 0);
                let local =
                    libc::iovec { iov_base: self.bytes.as_mut_ptr().cast(), iov_len: self.bytes.len() };
                let remote = libc::iovec { iov_base: self.start as _, ..local };
                // SAFETY: the call writes only the buffer, and fails where memory cannot be read.
                let length = unsafe { libc::process_vm_readv(libc::getpid(), &local, 1, &remote, 1, 0) };
                self.bytes.truncate(length.max(0) as usize);
            }
            if let Some(values) = self.bytes.get(piece.start - self.start..piece.end - self.start) {
                visit(piece.start, values);
            }
        }
    }

    pub fn word(&mut self, address: usize) -> Option<usize> {
        let mut bytes = Vec::new();
        self.read(address..address + size_of::<usize>(), |_, values| bytes.extend(values));
        Some(usize::from_le_bytes(bytes.try_into().ok()?))
    }
}

/// A signal handler, another process or a network card can write memory unwatched. Its new values give that
/// away. A page that is not here holds zeros.
#[derive(Default)]
pub struct Snapshot {
    pages: BTreeMap<usize, Box<[u8; PAGE]>>,
    /// Pages without flags are dropped when there are this many.
    limit: usize,
}

impl Snapshot {
    pub fn take(&mut self, range: Range<usize>, reader: &mut Reader) {
        reader.read(range, |address, values| {
            let page = address / PAGE * PAGE;
            if self.pages.contains_key(&page) || *values != ZEROS[..values.len()] {
                self.pages.entry(page).or_insert_with(|| Box::new(ZEROS))[address - page..][..values.len()]
                    .copy_from_slice(values);
            }
        });
    }

    pub fn shrink(&mut self) {
        if self.pages.len() > self.limit {
            self.pages.retain(|&page, _| FLAGGED.any(page..page + PAGE));
            self.limit = 2 * self.pages.len() + 1024;
        }
    }

    /// Whether the range's flagged bytes are as they were.
    pub fn holds(&self, range: Range<usize>) -> bool {
        let (mut reader, mut holds) = (Reader::default(), true);
        for run in suspect_runs(range) {
            reader.read(run, |address, values| {
                let page = self.pages.get(&(address / PAGE * PAGE)).map_or(&ZEROS, |page| page);
                holds &= page[address % PAGE..].starts_with(values);
            });
        }
        holds
    }
}
