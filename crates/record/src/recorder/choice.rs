//! Which launches are recorded.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::num::NonZeroU64;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use outboard_device::{Kernel, Module};
use regex_lite::{Regex, RegexBuilder};

use super::gate;

/// Selects kernels by their symbols, or by the titles that reports give them.
#[derive(Clone, Debug)]
pub struct Pattern(Regex);

impl std::str::FromStr for Pattern {
    type Err = regex_lite::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // flang writes names in lower case, whatever the source does.
        RegexBuilder::new(text.trim()).case_insensitive(true).build().map(Self)
    }
}

impl Pattern {
    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }

    pub fn selects(&self, symbol: &str) -> bool {
        // The rest of the prefix is two hexadecimal numbers, which would match by chance.
        let own = symbol.strip_prefix("__omp_offloading_").and_then(|rest| rest.splitn(3, '_').nth(2));
        self.0.is_match(&outboard_symbols::kernel_title(symbol))
            || self.0.is_match(own.filter(|_| !self.as_str().contains("__omp")).unwrap_or(symbol))
    }
}

pub struct Choice {
    pattern: Option<Pattern>,
    pub ordinal: NonZeroU64,
    /// For each kernel that was looked up, its launches up to the chosen one, or `None` if it is not
    /// selected. All devices count together.
    pub countdowns: Mutex<BTreeMap<String, Option<Arc<AtomicU64>>>>,
}

impl Choice {
    pub fn new(pattern: Option<Pattern>, ordinal: NonZeroU64) -> Self {
        Self { pattern, ordinal, countdowns: Mutex::default() }
    }

    /// `None` if no launch of this kernel is to be recorded any more.
    pub fn countdown(&self, kernel: &CStr) -> Option<Arc<AtomicU64>> {
        let mut countdowns = self.countdowns.lock().unwrap();
        let countdown = countdowns.entry(kernel.to_string_lossy().into_owned()).or_insert_with_key(|name| {
            let is_selected = self.pattern.as_ref().is_none_or(|pattern| pattern.selects(name));
            is_selected.then(|| Arc::new(self.ordinal.get().into()))
        });
        countdown.clone().filter(|left| left.load(Relaxed) > 0)
    }
}

/// A selected kernel on one device.
pub struct Watched {
    pub kernel: Kernel,
    pub module: Module,
    pub name: String,
    pub countdown: Arc<AtomicU64>,
}

impl Watched {
    #[inline]
    pub fn is_pending(&self) -> bool {
        self.countdown.load(Relaxed) > 0
    }

    /// Counts a launch, and tells whether it is the chosen one.
    #[inline]
    pub fn count(&self) -> bool {
        match self.countdown.load(Relaxed) {
            // A locked instruction would add a fifth to the time of an empty region.
            left @ 2.. if gate::is_private() => {
                self.countdown.store(left - 1, Relaxed);
                false
            }
            _ => self.countdown.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)) == Ok(1),
        }
    }
}

struct Node {
    watched: Watched,
    is_loaded: AtomicBool,
    next: OnceLock<Box<Node>>,
}

/// A hash table that only grows, so that it is read without a lock.
pub struct Watchlist([OnceLock<Box<Node>>; 256]);

impl Default for Watchlist {
    fn default() -> Self {
        Self([const { OnceLock::new() }; 256])
    }
}

#[inline]
fn chain(first: &OnceLock<Box<Node>>) -> impl Iterator<Item = &Node> {
    std::iter::successors(first.get(), |node| node.next.get()).map(Box::as_ref)
}

impl Watchlist {
    #[inline]
    fn bucket(&self, kernel: Kernel) -> &OnceLock<Box<Node>> {
        &self.0[(kernel.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as usize]
    }

    #[inline]
    pub fn get(&self, kernel: Kernel) -> Option<&Watched> {
        let mut link = self.bucket(kernel);
        loop {
            let node = link.get()?;
            if node.watched.kernel == kernel && node.is_loaded.load(Relaxed) {
                return Some(&node.watched);
            }
            link = &node.next;
        }
    }

    pub fn add(&self, watched: Watched) {
        let mut link = self.bucket(watched.kernel);
        let mut node = Box::new(Node { watched, is_loaded: true.into(), next: OnceLock::new() });
        while let Err(refused) = link.set(node) {
            (link, node) = (&link.get().expect("it is set").next, refused);
        }
    }

    /// A later module's kernels may get the same handles.
    pub fn forget(&self, module: Module) {
        let nodes = self.0.iter().flat_map(chain).filter(|node| node.watched.module == module);
        nodes.for_each(|node| node.is_loaded.store(false, Relaxed));
    }
}
