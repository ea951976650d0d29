//! Fetches a kernel's small results along with the kernel.
//!
//! Only the exit can tell what is copied back, but waiting for it costs a second round trip to the
//! device. What a region has just mapped it will most likely unmap, so those bytes are fetched into a
//! buffer right behind the kernel, and used if no other construct has come between.

use std::ops::Range;

use outboard_device::{Batch, DeviceAddress, Op, Route};

#[derive(Default)]
pub(crate) struct Early {
    start: DeviceAddress,
    bytes: Vec<u8>,
    /// The table's step in which the results were mapped.
    step: u32,
}

impl Early {
    /// The most bytes that are fetched on the chance.
    pub const LIMIT: u64 = 64 << 10;

    pub fn expect(&mut self, results: Option<Range<DeviceAddress>>, step: u32) {
        let results = results.unwrap_or_default();
        self.bytes.resize((results.end - results.start) as usize, 0);
        (self.start, self.step) = (results.start, step);
    }

    #[inline]
    pub fn fetch(&mut self, batch: &mut Batch) {
        batch.copy(Route::DeviceToHost, self.bytes.as_mut_ptr() as u64, self.start, self.bytes.len());
    }

    /// Drops the bytes unless the table is still at the step that mapped them.
    #[inline]
    pub fn confirm(&mut self, step: u32) {
        if step != self.step {
            self.bytes.clear();
        }
    }

    /// Carries out the batch's copies back that the fetched bytes cover, and forgets the bytes.
    ///
    /// # Safety
    /// The batch's host ranges are valid.
    #[inline]
    pub unsafe fn serve(&mut self, batch: &mut Batch) {
        if self.bytes.is_empty() {
            return;
        }
        batch.ops.retain(|op| {
            let Op::Copy { route: Route::DeviceToHost, to, from, bytes } = *op else { return true };
            let fetched =
                self.bytes.get(from.wrapping_sub(self.start) as usize..).and_then(|rest| rest.get(..bytes));
            // SAFETY: passed on from the caller.
            fetched
                .inspect(|fetched| unsafe {
                    (to as *mut u8).copy_from_nonoverlapping(fetched.as_ptr(), bytes)
                })
                .is_none()
        });
        self.bytes.clear();
    }

    #[inline]
    pub fn forget(&mut self) {
        self.bytes.clear();
    }
}
