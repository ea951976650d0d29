//! A lane's pinned memory: two halves that are used in turn.

use super::{Marker, Queue};
use crate::{Result, Shape};

const SMALLEST_HALF: usize = 256 << 10;
pub const LARGEST_HALF: usize = 8 << 20;

/// Bytes that the GPU will have put in the staging memory, and where the program wants them.
struct Delivery {
    to: u64,
    staged: usize,
    shape: Shape,
}

#[derive(Default)]
pub struct Ring {
    start: usize,
    half_bytes: usize,
    current: usize,
    used: usize,
    /// Whether the queue still works on the other half, up to its marker.
    is_other_busy: bool,
    deliveries: [Vec<Delivery>; 2],
}

impl Ring {
    /// Gives room for `bytes`, after growing towards halves of `wanted` bytes.
    ///
    /// # Safety
    /// The targets of the deliveries so far are valid.
    pub unsafe fn reserve(&mut self, queue: &mut impl Queue, bytes: usize, wanted: usize) -> Result<usize> {
        let wanted = wanted.clamp(SMALLEST_HALF, LARGEST_HALF).max(bytes).next_power_of_two();
        if wanted > self.half_bytes {
            if self.used > 0 {
                // SAFETY: passed on from the caller.
                unsafe { self.drain(queue)? };
            }
            self.release(queue);
            (self.start, self.half_bytes) = (queue.allocate_pinned(2 * wanted)?, wanted);
        }
        if self.used + bytes > self.half_bytes {
            queue.mark(Marker::Half(self.current))?;
            (self.current, self.used) = (1 - self.current, 0);
            if std::mem::replace(&mut self.is_other_busy, true) {
                queue.wait_for(Marker::Half(self.current))?;
                // SAFETY: passed on from the caller.
                unsafe { self.deliver_half(self.current) };
            }
        }
        let address = self.start + self.current * self.half_bytes + self.used;
        self.used += bytes.next_multiple_of(64);
        Ok(address)
    }

    /// Notes where bytes in the room that was reserved last go, once they have arrived.
    pub fn deliver(&mut self, to: u64, staged: usize, shape: Shape) {
        self.deliveries[self.current].push(Delivery { to, staged, shape });
    }

    unsafe fn deliver_half(&mut self, half: usize) {
        for Delivery { to, staged, shape } in self.deliveries[half].drain(..) {
            // SAFETY: the staged bytes have arrived, and the caller vouches for the target.
            unsafe { shape.copy_on_host(to as _, staged as _) };
        }
    }

    /// Waits for everything in the queue, and makes the deliveries.
    ///
    /// # Safety
    /// As for [`Ring::reserve`].
    pub unsafe fn drain(&mut self, queue: &mut impl Queue) -> Result<()> {
        let other = 1 - self.current;
        // SAFETY: passed on from the caller.
        unsafe {
            if !self.deliveries[other].is_empty() {
                queue.wait_for(Marker::Half(other))?;
                self.deliver_half(other);
            }
            queue.synchronize()?;
            self.deliver_half(self.current);
        }
        (self.used, self.is_other_busy) = (0, false);
        Ok(())
    }

    pub fn release(&mut self, queue: &mut impl Queue) {
        if std::mem::take(&mut self.half_bytes) > 0 {
            queue.free_pinned(self.start);
        }
    }
}
