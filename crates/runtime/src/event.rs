//! What the runtime does, for whoever watches. While nobody does, no event is even built.

use std::ffi::CStr;
use std::ops::Range;
use std::sync::Arc;

use outboard_device::{Batch, DeviceAddress, MemoryKind, Module, Op, Route, Shape};

use crate::context::Context;
use crate::geometry::Mode;
use crate::item::{Clauses, Item};
use crate::library::EntryKind;
use crate::source::SourceText;

/// A reader of the event stream. It is called on the thread that does the work, and must not call back
/// into OpenMP. No lock is held meanwhile, but in `loaded`, where other loads on the device wait.
#[expect(unused_variables, reason = "the names document the arguments")]
pub trait Observer: Send + Sync {
    /// Activities nest if a kernel on the CPU device calls a routine. A routine has no clauses.
    fn begin(&self, activity: &Activity, clauses: &Clauses) {}

    fn end(&self, activity: &Activity) {}

    /// Announces a step: a copy, a fill or a launch. All earlier steps are complete, except that a GPU
    /// gets a run of small copies at once.
    fn before(&self, activity: &Activity, context: &Context, event: &Event) {}

    /// Tells of a step that is complete, or of any other event.
    fn after(&self, activity: &Activity, context: &Context, event: &Event, timing: Timing) {}

    /// Unless some observer wants them, all times are 0: the clock takes longer than a small step.
    fn wants_times(&self) -> bool {
        true
    }

    fn loaded(&self, context: &Context, image: &Image) {}

    fn unloading(&self, context: &Context, module: Module) {}

    /// An error is about to end the program. `finish` follows.
    fn failed(&self, message: &str) {}

    /// The program is ending, or is about to be aborted. Other threads may still be at work.
    fn finish(&self) {}
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Target,
    EnterData,
    ExitData,
    Update,
    Routine(&'static str),
}

/// A construct or a call of a routine.
#[derive(Clone, Copy, Debug)]
pub struct Activity {
    pub kind: Kind,
    /// `None` for a routine that names the host.
    pub device: Option<usize>,
    pub source: SourceText,
    /// The address in the program to which the call returns.
    pub caller: usize,
    pub is_nowait: bool,
}

/// Times are nanoseconds of [`crate::now`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Timing {
    /// When the thread started the step, and when it knew it to be complete. 0 if it is no step.
    pub start: u64,
    pub end: u64,
    /// How much of that the device was at work, by its own clock.
    pub busy: u64,
    /// The teams that a kernel had, and the threads in each.
    pub grid: [u32; 2],
}

/// An image that a device has just loaded.
pub struct Image<'a> {
    pub module: Module,
    /// The executable or shared library that it is in.
    pub path: &'a str,
    pub bytes: &'a [u8],
    pub kernels: Vec<&'a CStr>,
    pub variables: Vec<Global>,
}

pub type Global = (EntryKind, Mapping);

/// An entry of a mapping table, as it was at one moment.
#[derive(Clone, Debug)]
pub struct Mapping {
    pub host: Range<usize>,
    pub base: usize,
    pub device: DeviceAddress,
    /// `None` for a permanent mapping.
    pub count: Option<u32>,
    pub holds: u32,
    pub name: SourceText,
}

impl Mapping {
    pub(crate) fn permanent(host: Range<usize>, device: DeviceAddress, name: SourceText) -> Self {
        Self { base: host.start, host, device, count: None, holds: 0, name }
    }

    pub fn translate(&self, host: usize) -> DeviceAddress {
        self.device.wrapping_add(host.wrapping_sub(self.host.start) as u64)
    }
}

#[derive(Clone, Debug)]
pub struct Transfer {
    pub route: Route,
    pub to: u64,
    pub from: u64,
    /// The device that a copy between devices reads.
    pub peer: Option<usize>,
    pub bytes: usize,
    /// `None` if the bytes are contiguous. Attached pointers among them keep their values.
    pub shape: Option<Box<Shape>>,
    pub name: SourceText,
    /// The initial value of a `firstprivate` item, which belongs to no mapping.
    pub is_private: bool,
}

impl Transfer {
    pub(crate) fn new(route: Route, (to, from): (u64, u64), bytes: usize, name: SourceText) -> Self {
        Self { route, to, from, peer: None, bytes, shape: None, name, is_private: false }
    }

    pub(crate) fn shaped(route: Route, ends: (u64, u64), shape: &Shape, name: SourceText) -> Self {
        let strides = (!shape.dimensions().is_empty()).then(|| Box::new(shape.clone()));
        Self { shape: strides, ..Self::new(route, ends, shape.bytes(), name) }
    }
}

#[derive(Clone, Debug)]
pub struct Launched {
    pub name: Arc<CStr>,
    /// Teams and threads as the program asks for them; 0 where it leaves that open.
    pub asked: [[u32; 3]; 2],
    /// Teams and threads on a GPU.
    pub grid: Option<([[u32; 3]; 2], Mode)>,
}

#[derive(Clone, Debug)]
pub enum Event {
    Created(Mapping),
    /// Comes after the last copy, while the device memory is still the mapping's.
    Removed(Mapping),
    Acquired {
        item: Item,
        mapping: Mapping,
        counted: bool,
        is_new: bool,
    },
    Released {
        item: Item,
        mapping: Mapping,
        counted: bool,
    },
    Absent(Item),
    Associated(Mapping),
    Disassociated(Mapping),
    /// A routine has looked up this address.
    Translated(DeviceAddress),
    /// By a routine.
    Allocated {
        kind: MemoryKind,
        address: DeviceAddress,
        bytes: usize,
    },
    /// Comes first, so the address may yet be refused. `bytes` is `None` if it will be.
    Freeing {
        address: DeviceAddress,
        bytes: Option<usize>,
    },
    Copied(Transfer),
    Filled {
        to: DeviceAddress,
        bytes: usize,
    },
    Launched(Launched),
}

/// Collects events under a lock, so that they can be read outside it.
#[derive(Debug, Default)]
pub struct Recorder {
    pub is_on: bool,
    /// Each step with the index of its first operation in the batch.
    pub events: Vec<(Event, Option<usize>)>,
    /// The batch's operations, while it is run step by step.
    pub ops: Vec<Op>,
    /// The activity that the construct interrupts.
    pub outer: Option<Activity>,
}

impl Recorder {
    #[inline]
    pub fn record(&mut self, event: impl FnOnce() -> Event) {
        if self.is_on {
            std::hint::cold_path();
            self.events.push((event(), None));
        }
    }

    /// To be called just before the step's operations are added to the batch.
    #[inline]
    pub fn record_step(&mut self, batch: &Batch, event: impl FnOnce() -> Event) {
        if self.is_on {
            std::hint::cold_path();
            self.events.push((event(), Some(batch.ops.len())));
        }
    }
}
