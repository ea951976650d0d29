//! Reads a recording. No file makes these calls panic, loop, or take memory out of proportion to it.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::blob::{Buffers, HEAD_BYTES, Head};
use super::*;

/// No machine has addresses beyond this, and below it rounding cannot overflow.
const ADDRESS_LIMIT: u64 = 1 << 60;

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("it is not a recording")]
    Foreign,
    #[error("it has format version {0}, and this Outboard reads version {VERSION}; update Outboard")]
    Newer(u32),
    #[error("it is cut off; copy or record it again")]
    CutOff,
    #[error("it is cut off: recording failed, or was ended before a launch was saved; record it again")]
    Unfinished,
    #[error("it is damaged at byte {at}: {cause}; copy or record it again")]
    Damaged { at: u64, cause: String },
    #[error(transparent)]
    Io(#[from] io::Error),
}

fn damaged(at: u64, cause: impl ToString) -> Refusal {
    Refusal::Damaged { at, cause: cause.to_string() }
}

/// A launch, with its outcome unless the program ended inside the kernel.
#[derive(Clone, Debug, PartialEq)]
pub struct Recorded {
    pub launch: Launch,
    pub outcome: Option<Outcome>,
}

impl Recorded {
    pub fn after(&self) -> Option<&Snapshot> {
        self.outcome.as_ref()?.after.as_ref()
    }
}

/// The recordings in a folder, by name.
pub fn files_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths =
        std::fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension() == Some(EXTENSION.as_ref()) && path.is_file());
    paths.sort();
    Ok(paths)
}

pub struct Reader {
    file: File,
    length: u64,
    /// In the order in which they started.
    pub launches: Vec<Recorded>,
}

/// Reused from piece to piece.
#[derive(Default)]
pub struct Piece {
    pub contents: Vec<u8>,
    buffers: Buffers,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self, Refusal> {
        let file = File::open(path)?;
        let mut reader = Self { length: file.metadata()?.len(), file, launches: Vec::new() };
        let (mut at, mut outcomes, mut piece) = (reader.last_entry()?, HashMap::new(), Piece::default());
        while at != 0 {
            reader.load(at, &mut piece)?;
            let Entry { previous, record } =
                serde_json::from_slice(&piece.contents).map_err(|error| damaged(at, error))?;
            if previous >= at || !is_sound(&record) {
                return Err(damaged(at, "an entry contradicts itself"));
            }
            match record {
                Record::Outcome(outcome) => _ = outcomes.insert(outcome.launch, outcome),
                Record::Launch(launch) => {
                    reader.launches.push(Recorded { launch: *launch, outcome: outcomes.remove(&at) })
                }
            }
            at = previous;
        }
        reader.launches.reverse();
        Ok(reader)
    }

    fn last_entry(&self) -> Result<Blob, Refusal> {
        let mut found = [0; HEADER_BYTES];
        let present = HEADER_BYTES.min(self.length as usize);
        self.file.read_exact_at(&mut found[..present], 0)?;
        let version = u32::from_le_bytes(std::array::from_fn(|byte| found[8 + byte]));
        let last = u64::from_le_bytes(std::array::from_fn(|byte| found[12 + byte]));
        match version {
            _ if !MAGIC.starts_with(&found[..present.min(MAGIC.len())]) => Err(Refusal::Foreign),
            _ if present == 0 => Err(Refusal::Unfinished),
            _ if present < HEADER_BYTES => Err(Refusal::CutOff),
            // A later version may have another header.
            _ if version > VERSION => Err(Refusal::Newer(version)),
            _ if found[..] != header(VERSION, last) => Err(damaged(0, "the header's checksum is wrong")),
            _ if last == 0 => Err(Refusal::Unfinished),
            _ => Ok(last),
        }
    }

    /// Leaves a blob's contents in the piece.
    pub fn load(&self, blob: Blob, piece: &mut Piece) -> Result<(), Refusal> {
        let room = self.length.checked_sub(blob).and_then(|rest| rest.checked_sub(HEAD_BYTES as u64));
        let (room, mut head) = (room.ok_or(Refusal::CutOff)?, [0; HEAD_BYTES]);
        self.file.read_exact_at(&mut head, blob)?;
        let head = Head::parse(&head);
        if head.stored as u64 > room {
            return Err(Refusal::CutOff);
        }
        piece.buffers.packed.resize(head.stored, 0);
        self.file.read_exact_at(&mut piece.buffers.packed, blob + HEAD_BYTES as u64)?;
        let is_whole = piece.buffers.unpack(&head, &mut piece.contents);
        is_whole.then_some(()).ok_or_else(|| damaged(blob, "a checksum is wrong"))
    }

    /// As `load`, for a blob that must hold just these parts.
    pub fn load_parts(&self, blob: Blob, parts: &[Part], piece: &mut Piece) -> Result<(), Refusal> {
        self.load(blob, piece)?;
        let fits = piece.contents.len() == parts.iter().map(|part| part.bytes).sum::<usize>();
        fits.then_some(()).ok_or_else(|| damaged(blob, "a piece has the wrong size"))
    }

    /// Checks every blob that these launches need.
    pub fn check<'a>(&self, launches: impl IntoIterator<Item = &'a Recorded>) -> Result<(), Refusal> {
        let mut blobs = Vec::new();
        for recorded in launches {
            let snapshots = recorded.after().into_iter().chain([&recorded.launch.before]);
            blobs.extend(snapshots.flat_map(|snapshot| &snapshot.pieces).chain([&recorded.launch.image]));
        }
        blobs.sort_unstable();
        blobs.dedup();
        in_parallel(&blobs, |&&blob, piece| self.load(blob, piece)).map(drop)
    }
}

fn is_sound(record: &Record) -> bool {
    let fits = |address: u64, bytes: u64| address.checked_add(bytes).is_some_and(|end| end < ADDRESS_LIMIT);
    let is_whole = |Snapshot { blocks, pieces: blobs }: &Snapshot| {
        blocks.iter().all(|block| block.bytes > 0 && fits(block.address, block.bytes))
            && blocks.windows(2).all(|pair| pair[0].end() <= pair[1].address)
            && blocks.iter().map(|block| block.bytes).sum::<u64>() <= (blobs.len() * PIECE) as u64
            && pieces(blocks).len() == blobs.len()
    };
    match record {
        Record::Outcome(outcome) => outcome.after.iter().all(is_whole),
        Record::Launch(launch) => {
            is_whole(&launch.before)
                && launch.arguments.padding <= size_of_val(&*launch.arguments.words)
                && launch.landmarks.iter().all(|landmark| fits(landmark.address, landmark.bytes))
                && launch.heap.iter().all(|DeviceHeap { whole, bookkeeping }| {
                    [whole.start, bookkeeping.start, bookkeeping.end, whole.end, ADDRESS_LIMIT].is_sorted()
                })
                && launch.unaligned_pointers.is_sorted()
        }
    }
}

#[cfg(test)]
mod tests;
