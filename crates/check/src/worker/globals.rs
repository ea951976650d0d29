//! Where the images' variables are.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{LazyLock, RwLock};

use rangemap::RangeMap;

/// The start of each, which keeps neighbours apart.
static STARTS: LazyLock<RwLock<RangeMap<usize, usize>>> = LazyLock::new(RwLock::default);
/// All lie between these. Kernels ask at each `memcpy`, mostly of other memory.
static LOWEST: AtomicUsize = AtomicUsize::new(usize::MAX);
static HIGHEST: AtomicUsize = AtomicUsize::new(0);

pub fn add(variable: Range<usize>) {
    STARTS.write().unwrap().insert(variable.clone(), variable.start);
    LOWEST.fetch_min(variable.start, Relaxed);
    HIGHEST.fetch_max(variable.end, Relaxed);
}

pub fn remove(variable: Range<usize>) {
    STARTS.write().unwrap().remove(variable);
}

pub fn holding(address: usize) -> Option<Range<usize>> {
    (LOWEST.load(Relaxed)..HIGHEST.load(Relaxed)).contains(&address).then_some(())?;
    STARTS.read().unwrap().get_key_value(&address).map(|(variable, _)| variable.clone())
}

pub extern "C" fn variable_at(address: usize, found: &mut [usize; 2]) -> bool {
    holding(address).map(|variable| *found = [variable.start, variable.end]).is_some()
}
