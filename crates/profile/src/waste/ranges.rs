//! Values under ranges of addresses that do not overlap.

use std::collections::BTreeMap;
use std::ops::Range;

pub struct Ranges<T>(BTreeMap<u64, (u64, T)>);

impl<T> Default for Ranges<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> Ranges<T> {
    /// With the start of its range.
    pub fn holding(&mut self, address: u64) -> Option<(u64, &mut T)> {
        let (&start, (end, value)) = self.0.range_mut(..=address).next_back()?;
        (address < *end).then_some((start, value))
    }

    /// Removes each value whose range overlaps this one.
    pub fn take(&mut self, range: &Range<u64>) -> Vec<(Range<u64>, T)> {
        let first = self.holding(range.start).map_or(range.start, |(start, _)| start);
        let taken = self.0.extract_if(first..range.end.max(first), |_, _| true);
        taken.map(|(start, (end, value))| (start..end, value)).collect()
    }

    /// The range must be free.
    pub fn put(&mut self, range: Range<u64>, value: T) {
        self.0.insert(range.start, (range.end, value));
    }

    pub fn take_all(&mut self) -> impl Iterator<Item = T> + use<T> {
        std::mem::take(&mut self.0).into_values().map(|(_, value)| value)
    }
}
