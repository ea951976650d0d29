//! A run's events, in the form that the summary, the search for waste and the page work on.

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Category {
    Construct,
    Routine,
    Transfer,
    Kernel,
    /// A change to the device's memory, which has no length.
    Memory,
    /// The twin of a kernel or a transfer, on a device's track.
    Device,
    /// The profiler's own work.
    Profiler,
    End,
    Track,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Route {
    To,
    From,
    Between,
    Fill,
}

/// What all events of one kind from one place in the program have in common.
#[derive(Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Label {
    pub category: Category,
    pub name: String,
    pub source: String,
    /// The source file with its folder, or nothing.
    #[serde(skip)]
    pub path: String,
    pub variable: String,
    pub device: Option<u32>,
    pub route: Option<Route>,
}

pub type Labels = IndexSet<Label, foldhash::fast::RandomState>;

/// Times are nanoseconds.
#[derive(Debug)]
pub struct Event {
    pub start: u64,
    pub length: u64,
    /// The time that is put down to this event alone: a kernel's on the device, a construct's less all
    /// beneath it, and for a change to memory an equal share of its construct's.
    pub cost: u64,
    pub label: u32,
    pub track: u32,
    /// How many events enclose it on its track.
    pub depth: u8,
    pub is_wasted: bool,
    pub detail: Option<Box<Detail>>,
}

#[derive(Debug)]
pub enum Detail {
    Data(Data),
    Kernel { grid: Option<[u64; 2]>, uses: Box<[u64]> },
}

/// Of a transfer or a change to memory.
#[derive(Clone, Copy, Debug, Default)]
pub struct Data {
    pub to: u64,
    pub from: u64,
    pub bytes: u64,
    /// More than `bytes` if the device's side has gaps.
    pub extent: u64,
    pub hash: Option<u64>,
    pub peer: Option<u32>,
    pub is_private: bool,
}

impl Event {
    pub fn end(&self) -> u64 {
        self.start.saturating_add(self.length)
    }

    pub fn data(&self) -> Data {
        if let Some(Detail::Data(data)) = self.detail.as_deref() { *data } else { Data::default() }
    }
}

#[derive(Debug, Default)]
pub struct Process {
    pub id: u64,
    /// Microseconds since 1970, at its time 0. A full disk may have kept even that from being written.
    pub date: Option<u64>,
    /// Their names, under their numbers in the trace.
    pub tracks: indexmap::IndexMap<u64, String, foldhash::fast::RandomState>,
    /// In order of their start, the enclosing one first.
    pub events: Vec<Event>,
    pub is_complete: bool,
}

#[derive(Debug)]
pub struct Run {
    pub(crate) labels: Labels,
    pub(crate) processes: Vec<Process>,
    /// Whether the devices' tracks are kept, which only the page shows.
    pub(crate) has_timeline: bool,
    /// How many more events are read.
    pub(crate) room: usize,
}

impl Run {
    /// Where a process's time 0 lies on the run's clock, whose 0 is the first process's.
    pub(crate) fn offset(&self, process: &Process) -> u64 {
        process.date.zip(self.processes[0].date).map_or(0, |(own, first)| (own - first).saturating_mul(1000))
    }
}
