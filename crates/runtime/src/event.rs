//! What the runtime did, for whoever watches. While nobody does, no event is even built.

use std::ops::Range;

use outboard_device::{DeviceAddress, Route};

use crate::item::Item;
use crate::source::SourceText;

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

#[derive(Clone, Debug)]
pub enum Event {
    Created(Mapping),
    Removed(Mapping),
    Acquired { item: Item, mapping: Mapping, counted: bool },
    Released { item: Item, mapping: Mapping, counted: bool },
    Absent(Item),
    Copied { route: Route, host: usize, device: DeviceAddress, bytes: usize, name: SourceText },
}

/// Collects events under a lock, so that they can be read outside it.
#[derive(Debug, Default)]
pub struct Recorder {
    pub is_on: bool,
    pub events: Vec<Event>,
}

impl Recorder {
    #[inline]
    pub fn record(&mut self, event: impl FnOnce() -> Event) {
        if self.is_on {
            std::hint::cold_path();
            self.events.push(event());
        }
    }
}
