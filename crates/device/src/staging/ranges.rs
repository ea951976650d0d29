//! The extents of a device's allocations. No single transfer may span two.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::RwLock;

#[derive(Default)]
pub struct Ranges(RwLock<BTreeMap<u64, u64>>);

impl Ranges {
    pub fn insert(&self, start: u64, bytes: usize) {
        self.0.write().unwrap().insert(start, start + bytes as u64);
    }

    pub fn remove(&self, start: u64) {
        self.0.write().unwrap().remove(&start);
    }

    pub fn starts(&self) -> Vec<u64> {
        self.0.read().unwrap().keys().copied().collect()
    }

    pub fn containing(&self, address: u64) -> Option<Range<u64>> {
        let ranges = self.0.read().unwrap();
        ranges
            .range(..=address)
            .next_back()
            .map(|(&start, &end)| start..end)
            .filter(|range| address < range.end)
    }
}
