//! Progress that one thread can wait for in another's work.

use std::time::Duration;

use crate::staging::marks;
use crate::sync::atomic::{AtomicU64, Ordering};
use crate::sync::spin_loop;

/// A counter that only rises. It has its own cache line, since its owner writes it often.
#[derive(Debug, Default)]
#[repr(align(64))]
pub struct Timeline(AtomicU64);

impl Timeline {
    /// The first milestone that has not been reached.
    #[inline]
    pub fn next(&'static self) -> Milestone {
        Milestone { timeline: self, value: self.0.load(Ordering::Relaxed) + 1 }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Milestone {
    timeline: &'static Timeline,
    value: u64,
}

impl PartialEq for Milestone {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.timeline, other.timeline) && self.value == other.value
    }
}

impl Milestone {
    #[inline]
    pub fn reach(self) {
        self.timeline.0.store(self.value, Ordering::Release);
    }

    #[inline]
    pub fn is_reached(self) -> bool {
        self.timeline.0.load(Ordering::Acquire) >= self.value
    }

    /// Polls, so that `reach` stays a plain store: nearly no milestone ever has a waiter.
    pub fn wait(self) {
        for attempt in 0u64.. {
            match attempt {
                _ if self.is_reached() => return,
                0..64 => spin_loop(),
                _ if attempt % 2 == 0 => marks::look_for(self),
                64..512 => std::thread::yield_now(),
                _ => std::thread::sleep(Duration::from_micros(50)),
            }
        }
    }
}
