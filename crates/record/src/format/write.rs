//! Appends to a recording. Threads may do so at once.

use std::collections::HashMap;
use std::collections::hash_map::Entry::{Occupied, Vacant};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::{Mutex, RwLock};

use super::blob::{self, Buffers};
use super::*;

pub struct Writer {
    file: File,
    blobs: Mutex<Blobs>,
    /// Shared by the threads whose blob has a place, but is not yet written.
    writing: RwLock<()>,
    last_entry: Mutex<Blob>,
}

struct Blobs {
    by_checksum: HashMap<u128, Blob>,
    end: u64,
}

impl Writer {
    /// The file is empty.
    pub fn new(file: File) -> io::Result<Self> {
        file.write_all_at(&header(VERSION, 0), 0)?;
        let blobs = Mutex::new(Blobs { by_checksum: HashMap::new(), end: HEADER_BYTES as u64 });
        Ok(Self { file, blobs, writing: RwLock::default(), last_entry: Mutex::new(0) })
    }

    /// Leaves the file empty, and keeps other threads from writing for good.
    pub fn discard(&self) -> io::Result<()> {
        std::mem::forget(self.writing.write());
        self.file.set_len(0)
    }

    pub fn put(&self, contents: &[u8]) -> io::Result<Blob> {
        self.put_with(contents, &mut Buffers::default())
    }

    fn put_with(&self, contents: &[u8], buffers: &mut Buffers) -> io::Result<Blob> {
        if u32::try_from(contents.len()).is_err() {
            return Err(io::Error::other("an image or a list of blocks is larger than 4 GiB"));
        }
        let checksum = blob::checksum(contents);
        if let Some(&equal) = self.blobs.lock().unwrap().by_checksum.get(&checksum) {
            return Ok(equal);
        }
        let (head, body) = buffers.pack(contents, checksum);
        let _writing = self.writing.read().unwrap();
        let blob = {
            let Blobs { by_checksum, end } = &mut *self.blobs.lock().unwrap();
            match by_checksum.entry(checksum) {
                Occupied(equal) => return Ok(*equal.get()),
                Vacant(slot) => *slot.insert(std::mem::replace(end, *end + (head.len() + body.len()) as u64)),
            }
        };
        self.file.write_all_at(body, blob + head.len() as u64)?;
        self.file.write_all_at(&head, blob).map(|()| blob)
    }

    /// Stores blocks, of which `fetch` gets each piece.
    pub fn snapshot(
        &self,
        blocks: Vec<Block>,
        fetch: impl Fn(&[Part], &mut Vec<u8>) -> io::Result<()> + Sync,
    ) -> io::Result<Snapshot> {
        let pieces = in_parallel(&pieces(&blocks), |parts, (contents, buffers): &mut (Vec<u8>, Buffers)| {
            fetch(parts, contents)?;
            self.put_with(contents, buffers)
        })?;
        Ok(Snapshot { blocks, pieces })
    }

    /// Makes a launch, and the blobs that it names, part of the file. Gives its entry.
    pub fn commit_launch(&self, launch: &Launch, ordinal: u64) -> io::Result<Blob> {
        let live_bytes = launch.before.blocks.iter().fold(0, |sum, block| block.bytes.saturating_add(sum));
        self.commit(Record::Launch(Title { kernel: launch.kernel.clone(), ordinal, live_bytes }), launch)
    }

    pub fn commit_outcome(&self, launch: Blob, outcome: &Outcome) -> io::Result<()> {
        self.commit(Record::Outcome(launch), outcome).map(drop)
    }

    fn commit(&self, record: Record, details: &impl Serialize) -> io::Result<Blob> {
        let details = self.put(&serde_json::to_vec(details)?)?;
        let mut last = self.last_entry.lock().unwrap();
        *last = self.put(&serde_json::to_vec(&Entry { previous: *last, record, details })?)?;
        // It may name an equal blob of another thread.
        let _none_writing = self.writing.write().unwrap();
        self.file.write_all_at(&header(VERSION, *last), 0)?;
        Ok(*last)
    }
}
