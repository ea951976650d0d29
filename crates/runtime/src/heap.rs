//! The host's side of the heap that `malloc` in kernels uses. All of a device's images share it.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use outboard_device::{Batch, Device, DeviceAddress, MemoryKind, Op, Route};
use outboard_devlib::heap::{Heap, Layout};

use crate::context::Context;
use crate::error::{Error, Result};
use crate::report;
use crate::runtime::Runtime;

const DEFAULT_BYTES: usize = 512 << 20;
/// The bit of `LIBOMPTARGET_DEVICE_RTL_DEBUG` that asks for statistics.
const STATISTICS: u32 = 8;

/// Where a heap is. Only its bookkeeping and its live blocks hold anything.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeapView {
    pub whole: Range<DeviceAddress>,
    pub bookkeeping: Range<DeviceAddress>,
}

impl HeapView {
    fn inspect<R>(&self, device: &dyn Device, look: impl FnOnce(Heap) -> R) -> Result<R> {
        let mut copy =
            vec![0u64; (self.bookkeeping.end - self.bookkeeping.start) as usize / size_of::<u64>()];
        let (mut batch, address) = (Batch::default(), copy.as_mut_ptr() as u64);
        batch.copy(Route::DeviceToHost, address, self.bookkeeping.start, size_of_val(&*copy));
        // SAFETY: both sides have the size of the bookkeeping.
        unsafe { device.run(&batch)? };
        let pages = copy.get(std::mem::offset_of!(Layout, pages) / size_of::<u64>());
        let due = pages
            .and_then(|pages| pages.checked_mul(outboard_devlib::heap::PAGE))
            .map(Layout::bookkeeping_bytes);
        if due != Some(size_of_val(&*copy) as u64) {
            return Err(Error::misuse("a kernel has overwritten the records of the device's heap"));
        }
        // SAFETY: the copy is as long as its own layout says.
        Ok(look(unsafe { Heap::at(address) }))
    }

    /// The blocks that kernels have allocated and not freed. No kernel may be running.
    pub fn blocks(&self, device: &dyn Device) -> Result<Vec<Range<DeviceAddress>>> {
        self.inspect(device, |heap| heap.blocks().collect())
    }

    pub(crate) fn print_statistics(&self, context: &Context) -> Result<()> {
        self.inspect(context.device(), |heap| {
            let counts = &heap.header().statistics;
            let [allocations, frees, failures, total, least, most, live, peak] = [
                &counts.allocations,
                &counts.frees,
                &counts.failures,
                &counts.total_bytes,
                &counts.not_least_bytes,
                &counts.most_bytes,
                &counts.live_bytes,
                &counts.peak_bytes,
            ]
            .map(|count| count.load(Relaxed));
            report::print(&format!(
                "outboard: heap of device {} ({}), {} bytes\n  \
                 {allocations} allocations, {frees} frees, {failures} failures\n  \
                 bytes asked for: {total} in all, {} at least, {} on average, {most} at most\n  \
                 bytes in use: {peak} at the peak, {live} at the end\n",
                context.number(),
                context.info().kind,
                heap.capacity(),
                (!least).min(most),
                total / allocations.max(1),
            ));
        })
    }
}

impl Runtime {
    pub(crate) fn keeps_heap_statistics(&self) -> bool {
        self.settings.device_debug_bits & STATISTICS != 0
    }

    pub(crate) fn make_heap(&self, context: &Context) -> Result<HeapView> {
        let capacity = self.settings.heap_bytes.unwrap_or(DEFAULT_BYTES) as u64;
        let bytes = Layout::total_bytes(capacity);
        let start = self.allocate(context, MemoryKind::Device, bytes as usize).map_err(|error| match *error {
            Error::OutOfMemory { .. } => Error::misuse(format!(
                "there is no room for a heap of {capacity} bytes for the program's kernels\nLower LIBOMPTARGET_HEAP_SIZE."
            )),
            _ => error,
        })?;
        let (layout, mut batch) =
            (Layout::new(start, capacity, self.keeps_heap_statistics()), Batch::default());
        let bookkeeping_bytes = Layout::bookkeeping_bytes(capacity);
        batch.ops.push(Op::Fill { to: start, value: 0, bytes: bookkeeping_bytes as usize });
        batch.copy(Route::HostToDevice, start, &raw const layout as u64, size_of_val(&layout));
        // SAFETY: both lie within the new allocation, and `layout` is alive.
        unsafe { context.run(&mut batch)? };
        Ok(HeapView { whole: start..start + bytes, bookkeeping: start..start + bookkeeping_bytes })
    }
}
