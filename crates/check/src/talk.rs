//! What the program's half of the checker and a worker's half say to each other. Addresses are the device's.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::finding::Place;
use crate::process::path_of;

/// The most bytes of data in one question.
pub const PIECE: usize = 1 << 20;

/// Small blocks are packed, and handed out in stocks, once this many have had their size.
pub const ROUTINE: usize = 256;

/// What a program first sends to the command, which starts a worker for it.
#[derive(Clone, Copy, Debug)]
pub struct Greeting {
    pub program: u32,
    pub device: usize,
    pub devices: usize,
    pub thread_limit: u32,
    /// The program's descriptor of each [`WorkerFile`].
    pub files: [u32; 4],
}

/// What a worker leaves for its program. They are in the program's memory, so a full disk loses nothing.
#[derive(Clone, Copy, Debug)]
pub enum WorkerFile {
    Output,
    Errors,
    /// The faults that it had not told of when one ended it.
    LastFaults,
    /// The bytes of its wait status, which the command writes before the program sees the socket close.
    Status,
}

impl Greeting {
    pub fn words(self) -> [u32; 8] {
        let [a, b, c, d] = self.files;
        [self.program, self.device as u32, self.devices as u32, self.thread_limit, a, b, c, d]
    }

    pub fn from_words([program, device, devices, thread_limit, files @ ..]: [u32; 8]) -> Self {
        Self { program, device: device as usize, devices: devices as usize, thread_limit, files }
    }

    pub fn open(self, file: WorkerFile) -> io::Result<File> {
        File::options().append(true).open(path_of(self.program, self.files[file as usize]))
    }
}

#[derive(Serialize, Deserialize)]
pub enum Question {
    /// Map this file as the memory that both sides have.
    Share(OsString),
    /// Load the libraries that an image is about to need.
    Open(Vec<OsString>),
    /// Gives the addresses of several new blocks of this size.
    Stock(usize),
    /// The range is all that the program may use of its block, and nothing has written it.
    TrackNew(Range<usize>),
    /// The range is a variable of an image.
    TrackGlobal(Range<usize>),
    ForgetGlobal(Range<usize>),
    /// The host has written these values to its copy of the bytes at each address.
    HostWrote(Vec<(usize, ByteBuf)>),
    /// Copy these values to an address. It is a batch for which nobody waits.
    Put(u64, ByteBuf),
    /// The same for a pointer that the runtime attaches.
    Attach {
        to: u64,
        value: u64,
    },
    /// What was copied to these bytes was itself unwritten.
    SetUnwritten(Vec<Range<usize>>),
    /// The range has been copied to the host, perhaps to its own mapping. Gives the unwritten runs.
    Fetched {
        range: Range<usize>,
        is_to_own: bool,
    },
    /// These are the host's values. Gives a word for each 64 bytes, with a bit for each byte that a kernel
    /// has given another value.
    Compare(usize, ByteBuf),
    /// Gives the [`News`].
    Collect,
}

#[derive(Serialize, Deserialize)]
pub struct News {
    /// Holds all that has been written since the last news, and nothing that the host has seen since.
    pub written: Vec<Range<usize>>,
    pub faults: Vec<(Fault, usize)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Cause {
    Unwritten,
    Stale,
    /// The address is not one that the program may use.
    Outside,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Action {
    Read,
    Write,
    Call,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fault {
    pub cause: Cause,
    pub action: Action,
    /// The first byte that is at fault.
    pub address: usize,
    /// The allocation that the access was aimed at.
    pub block: Option<Range<usize>>,
    /// The entry point of the kernel, if one was running.
    pub kernel: Option<u64>,
    pub place: Option<Place>,
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("it is plain data")
}

pub fn decode<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> outboard_device::Result<T> {
    postcard::from_bytes(bytes).map_err(|cause| {
        outboard_device::DeviceError::Failed(format!("a message of the checker is damaged: {cause}"))
    })
}
