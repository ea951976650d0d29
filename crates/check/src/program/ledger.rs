//! What the checker knows of the program's data.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use outboard_device::Module;
use outboard_runtime::event::Mapping;
use outboard_runtime::{Item, Location, report};
use outboard_shadow::overlap;
use outboard_shadow::watch::Tally;
use outboard_symbols::FindFile;
use rangemap::RangeMap;

use super::bounds::Variables;
use super::checker;
use super::host_memory::Snapshot;
use super::link::Link;
use crate::copies::moved;
use crate::finding::{Finding, Place};
use crate::journal::Journal;
use crate::stack::{Locator, near};

/// A construct, or a call of a routine.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Site {
    pub location: Option<Location>,
    /// It is known even where the file is not.
    pub line: Option<u32>,
    /// The address to which the call returns.
    pub caller: usize,
    pub routine: Option<&'static str>,
}

/// A site while it is at work. The items' names can be read only then.
#[derive(Default)]
pub struct Current {
    pub site: Arc<Site>,
    pub items: Vec<Item>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Mapped,
    Global(Module),
    Associated,
    Allocated,
}

/// A mapping, or an allocation, which has an empty range on the host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Data {
    pub name: Option<Arc<str>>,
    pub origin: Origin,
    pub host: Range<usize>,
    pub device: Range<usize>,
    pub made: Arc<Site>,
    /// The last kernel that wrote it.
    pub writer: Option<Arc<Site>>,
    pub released: Option<Arc<Site>>,
    /// Whether any of it has been copied, which scratch space never is.
    pub has_moved: bool,
}

impl Data {
    pub fn new(name: Option<Arc<str>>, origin: Origin, mapping: &Mapping, made: Arc<Site>) -> Self {
        let (host, start) = (mapping.host.clone(), mapping.device as usize);
        Self { name, origin, host: host.clone(), ..Self::allocated(start..start + host.len(), made) }
    }

    pub fn allocated(device: Range<usize>, made: Arc<Site>) -> Self {
        let (name, host, writer, released, has_moved) = Default::default();
        Self { name, origin: Origin::Allocated, host, device, made, writer, released, has_moved }
    }

    pub fn on_device(&self, host: Range<usize>) -> Range<usize> {
        moved(host, self.host.start, self.device.start)
    }

    pub fn on_host(&self, device: Range<usize>) -> Range<usize> {
        moved(device, self.device.start, self.host.start)
    }
}

/// Why flagged bytes of the host are wrong, if no live mapping can tell.
#[derive(Clone, PartialEq, Eq)]
pub struct Mark {
    pub device: usize,
    pub data: Data,
    /// The construct that released the device's result, or else copied back bytes that nothing had written.
    pub site: Arc<Site>,
    pub is_dropped: bool,
    /// For data on a stack, the place and the value of its function's return address.
    pub frame: Option<(usize, usize)>,
}

pub struct Records {
    pub link: Arc<Link>,
    /// The live mappings by their start on the host.
    pub mappings: BTreeMap<usize, Data>,
    /// The same starts, by the start on the device.
    pub starts: BTreeMap<usize, usize>,
    /// Allocations, and released mappings whose addresses have not been reused, by their start on the device.
    pub others: BTreeMap<usize, Data>,
    /// The last launch of each kernel.
    pub launches: BTreeMap<u64, Arc<Current>>,
}

impl Records {
    /// The mappings with a part in this range of the host.
    pub fn at_host(&self, range: &Range<usize>) -> impl Iterator<Item = &Data> + use<'_> {
        let start = range.start;
        self.mappings
            .range(..range.end)
            .rev()
            .map(|(_, data)| data)
            .take_while(move |data| data.host.end > start)
    }

    pub fn at_device(&self, range: &Range<usize>) -> impl Iterator<Item = &Data> + use<'_> {
        let start = range.start;
        self.starts
            .range(..range.end)
            .rev()
            .map(|(_, host)| &self.mappings[host])
            .take_while(move |data| data.device.end > start)
    }

    /// What has or had a part of this range of the device.
    pub fn find(&self, range: &Range<usize>) -> Option<&Data> {
        let other = self.others.range(..range.end).next_back().map(|(_, data)| data);
        self.at_device(range).next().or(other.filter(|data| !overlap(&data.device, range).is_empty()))
    }

    pub fn insert(&mut self, data: Data) {
        self.remove(data.host.start);
        self.starts.insert(data.device.start, data.host.start);
        self.mappings.insert(data.host.start, data);
    }

    pub fn remove(&mut self, host: usize) -> Option<Data> {
        let data = self.mappings.remove(&host)?;
        self.starts.remove(&data.device.start);
        Some(data)
    }
}

pub struct Ledger {
    pub devices: BTreeMap<usize, Records>,
    pub marks: RangeMap<usize, Arc<Mark>>,
    pub snapshot: Snapshot,
    pub variables: Variables,
    pub locator: Locator,
    /// The runtime is ending the program, so what is left on the devices is no leak.
    pub has_failed: bool,
    journal: Option<Journal>,
}

impl Ledger {
    pub fn new(find_file: FindFile) -> Self {
        let (devices, marks, snapshot, variables) = Default::default();
        Self {
            devices,
            marks,
            snapshot,
            variables,
            locator: Locator::new(find_file),
            has_failed: false,
            journal: None,
        }
    }

    pub fn add_device(&mut self, device: usize, link: Arc<Link>) {
        let (mappings, starts, others, launches) = Default::default();
        self.devices.insert(device, Records { link, mappings, starts, others, launches });
    }

    pub fn records(&mut self, device: usize) -> &mut Records {
        self.devices.get_mut(&device).expect("a device is added when it is first used")
    }

    pub fn launch(&mut self, device: usize, kernel: u64, current: Arc<Current>) {
        self.records(device).launches.insert(kernel, current);
    }

    /// These addresses of the device are a new block's.
    pub fn reuse(&mut self, device: usize, block: Range<usize>) {
        self.records(device).others.extract_if(block, |_, _| true).for_each(drop);
    }

    /// Takes care of the data that a pause, or the closing of a library, drops without an event.
    pub fn freed(&mut self, device: usize, block: Range<usize>) {
        let records = self.records(device);
        for host in records.at_device(&block).map(|data| data.host.start).collect::<Vec<_>>() {
            records.remove(host);
        }
        records.others.range_mut(block).for_each(|(_, data)| _ = data.released.get_or_insert_default());
    }

    pub fn place(&mut self, site: &Site) -> Option<Place> {
        let Some(Location { file, line, .. }) = &site.location else {
            let place = self.locator.place(site.caller.checked_sub(1)?)?;
            let line = site.line.filter(|_| place.file.is_some());
            return Some(line.map_or(place.clone(), |line| Place {
                line: Some(line),
                is_nearby: false,
                ..place
            }));
        };
        Some(Place { file: Some(near(file.clone())), line: Some(*line), ..Place::default() })
    }

    pub fn report(&mut self, finding: Finding, count: usize) -> &'static Tally {
        let journal = match self.journal.take() {
            Some(journal) => Ok(journal),
            None => Journal::open(checker().folder.journal()),
        };
        let tally = journal.and_then(|journal| self.journal.insert(journal).tally(&finding)).unwrap_or_else(
            |cause| {
                report::warn(format!(
                    "the checker cannot save this finding ({cause}), so it ends the program: {}",
                    finding.message
                ));
                crate::process::end(1)
            },
        );
        tally.count.fetch_add(count, Relaxed);
        tally
    }

    /// For a bug after which the program cannot go on.
    pub fn end_with(&mut self, finding: Finding) -> ! {
        self.report(finding, 1);
        crate::process::end(1)
    }
}
