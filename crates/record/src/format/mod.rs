//! The recording format, which `docs/replay.md` specifies.
//!
//! A file is a header and then blobs, each named by its offset. Some blobs are entries, in JSON, of which
//! each names the one before and the header names the last. The file is whole after every entry.

mod blob;
mod pieces;
mod read;
mod write;

use std::ops::Range;

use outboard_runtime::Settings;
pub use pieces::{PIECE, Part, in_parallel, pieces};
pub use read::{Listed, Piece, Reader, Recorded, Refusal, files_in};
use serde::{Deserialize, Serialize};
pub use write::Writer;

pub const VERSION: u32 = 1;
pub const EXTENSION: &str = "rec";
const MAGIC: &[u8; 8] = b"OBRECORD";
const HEADER_BYTES: usize = 28;

/// The offset of a blob in its file.
pub type Blob = u64;

fn header(version: u32, last_entry: Blob) -> Vec<u8> {
    let mut header = [&MAGIC[..], &version.to_le_bytes(), &last_entry.to_le_bytes()].concat();
    header.extend(twox_hash::XxHash3_64::oneshot(&header).to_le_bytes());
    header
}

/// It is small, so that a file of many launches opens at once.
#[derive(Serialize, Deserialize)]
struct Entry {
    /// 0 in the first entry.
    previous: Blob,
    record: Record,
    /// The [`Launch`] or the [`Outcome`].
    details: Blob,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Record {
    /// Written before the kernel runs, so that one which crashes can be replayed.
    Launch(Title),
    /// With the entry of its launch.
    Outcome(Blob),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Title {
    pub kernel: String,
    /// 1 for the kernel's first launch.
    pub ordinal: u64,
    pub live_bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub program: String,
    pub kernel: String,
    pub device: DeviceName,
    pub image: Blob,
    pub landmarks: Vec<Landmark>,
    /// The shared libraries whose functions a CPU image calls.
    pub libraries: Vec<String>,
    pub arguments: Arguments,
    pub geometry: Geometry,
    pub limits: Limits,
    pub host: Option<HostSettings>,
    /// Where attached pointers are that a search of aligned words would miss.
    pub unaligned_pointers: Vec<u64>,
    pub heap: Option<DeviceHeap>,
    /// Whether the image calls the CUDA driver's `malloc`, whose blocks the host cannot read.
    pub uses_driver_heap: bool,
    pub before: Snapshot,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub nanoseconds: u64,
    /// Whether no other work ran on any device between the two snapshots.
    pub was_alone: bool,
    pub after: Option<Snapshot>,
}

/// The heap of Outboard's device library. What no block of the first snapshot covers is zero.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DeviceHeap {
    pub whole: Range<u64>,
    pub bookkeeping: Range<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DeviceName {
    pub number: usize,
    pub kind: String,
    pub name: String,
    pub architecture: String,
}

/// Something that loading an image puts at an address of the loader's choice.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Landmark {
    pub name: String,
    pub address: u64,
    pub bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Arguments {
    pub words: Vec<u64>,
    /// How many bytes at the end of the words the kernel does not take.
    pub padding: usize,
    /// Which word names the launch environment, which a replay makes afresh.
    pub environment: Option<Position>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Position {
    First,
    Last,
}

/// On the CPU device, teams and threads are as the launch asks for them, or 0.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Geometry {
    pub teams: [u32; 3],
    pub threads: [u32; 3],
    pub trip_count: u64,
    pub shared_bytes: u32,
    pub is_cooperative: bool,
    pub is_nowait: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub threads: u32,
    pub stack_bytes: Option<usize>,
    pub heap_bytes: Option<usize>,
}

impl Limits {
    /// Those of a GPU that the user has set.
    pub fn of(settings: &Settings) -> Self {
        Self { threads: 0, stack_bytes: settings.cuda.stack_bytes, heap_bytes: settings.cuda.heap_bytes }
    }

    pub fn apply(&self, settings: &mut Settings) {
        (settings.cuda.stack_bytes, settings.cuda.heap_bytes) = (self.stack_bytes, self.heap_bytes);
        settings.hsa.heap_bytes = self.heap_bytes.unwrap_or(settings.hsa.heap_bytes);
        settings.hsa.stack_bytes = self.stack_bytes.unwrap_or(settings.hsa.stack_bytes);
    }
}

/// The settings of libomp that a kernel on the CPU device inherits, with 0 for one that is not set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HostSettings {
    pub threads: u32,
    pub teams: u32,
    pub threads_per_team: u32,
    pub thread_limit: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    /// In order of address, none empty and none overlapping.
    pub blocks: Vec<Block>,
    /// Their contents, as [`pieces`] divides them.
    pub pieces: Vec<Blob>,
}

impl Snapshot {
    pub fn heap_blocks(&self) -> impl Iterator<Item = Range<u64>> {
        self.blocks.iter().filter(|block| block.role == Role::Heap).map(|block| block.address..block.end())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Block {
    pub address: u64,
    pub bytes: u64,
    pub role: Role,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// What pointers to an array section hold, if that lies outside it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Mapped, or from `omp_target_alloc`.
    #[default]
    Data,
    /// Part of the image, so it lies within a landmark.
    Global,
    /// From `malloc` in a kernel. Its address may differ from run to run.
    Heap,
    /// The runtime's own. It is restored, but not compared.
    Scratch,
    /// A global of the runtime's own, likewise.
    Setting,
}

impl Role {
    pub fn is_in_image(self) -> bool {
        matches!(self, Self::Global | Self::Setting)
    }
}

impl Block {
    pub fn new(range: Range<u64>, role: Role, name: Option<String>) -> Self {
        Self { address: range.start, bytes: range.end - range.start, role, name, base: None }
    }

    pub fn end(&self) -> u64 {
        self.address + self.bytes
    }
}
