//! Reads a recording. No file makes these calls panic, loop, or take memory out of proportion to it.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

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

/// A launch whose details have not been read.
pub struct Listed {
    pub title: Title,
    launch: Blob,
    pub outcome: Option<Blob>,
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
    pub launches: Vec<Listed>,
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
        let (mut at, mut outcomes) = (reader.last_entry()?, HashMap::new());
        while at != 0 {
            let Entry { previous, record, details } =
                reader.parse(at, |entry: &Entry| entry.previous < at)?;
            match record {
                Record::Outcome(launch) => _ = outcomes.insert(launch, details),
                Record::Launch(title) => {
                    reader.launches.push(Listed { title, launch: details, outcome: outcomes.remove(&at) })
                }
            }
            at = previous;
        }
        reader.launches.reverse();
        Ok(reader)
    }

    fn parse<T: DeserializeOwned>(
        &self,
        blob: Blob,
        is_sound: impl FnOnce(&T) -> bool,
    ) -> Result<T, Refusal> {
        let mut piece = Piece::default();
        self.load(blob, &mut piece)?;
        let text = str::from_utf8(&piece.contents).map_err(|error| damaged(blob, error))?;
        let value = serde_json::from_str(text).map_err(|error| damaged(blob, error))?;
        Some(value).filter(is_sound).ok_or_else(|| damaged(blob, "an entry contradicts itself"))
    }

    pub fn recorded(&self, listed: &Listed) -> Result<Recorded, Refusal> {
        let outcome =
            |blob| self.parse(blob, |outcome: &Outcome| outcome.after.iter().all(Snapshot::is_sound));
        Ok(Recorded {
            launch: self.parse(listed.launch, Launch::is_sound)?,
            outcome: listed.outcome.map(outcome).transpose()?,
        })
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

    /// Checks every blob that the launches need.
    pub fn check(&self) -> Result<(), Refusal> {
        let mut blobs = BTreeSet::new();
        for listed in &self.launches {
            let recorded = self.recorded(listed)?;
            let snapshots = recorded.after().into_iter().chain([&recorded.launch.before]);
            blobs.extend(
                snapshots.flat_map(|snapshot| &snapshot.pieces).chain([&recorded.launch.image]).copied(),
            );
        }
        in_parallel(&Vec::from_iter(blobs), |&blob, piece| self.load(blob, piece)).map(drop)
    }
}

fn fits(address: u64, bytes: u64) -> bool {
    address.checked_add(bytes).is_some_and(|end| end < ADDRESS_LIMIT)
}

impl Snapshot {
    fn is_sound(&self) -> bool {
        let Self { blocks, pieces: blobs } = self;
        blocks.iter().all(|block| block.bytes > 0 && fits(block.address, block.bytes))
            && blocks.windows(2).all(|pair| pair[0].end() <= pair[1].address)
            && blocks.iter().map(|block| block.bytes).sum::<u64>() <= (blobs.len() * PIECE) as u64
            && pieces(blocks).len() == blobs.len()
    }
}

impl Launch {
    fn is_sound(&self) -> bool {
        self.before.is_sound()
            && self.arguments.padding <= size_of_val(&*self.arguments.words)
            && self.landmarks.iter().all(|landmark| fits(landmark.address, landmark.bytes))
            && self.heap.iter().all(|DeviceHeap { whole, bookkeeping }| {
                [whole.start, bookkeeping.start, bookkeeping.end, whole.end, ADDRESS_LIMIT].is_sorted()
            })
            && self.unaligned_pointers.is_sorted()
    }
}

#[cfg(test)]
mod tests;
