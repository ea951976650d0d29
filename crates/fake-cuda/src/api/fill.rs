//! The `cuMemset` family.

use std::task::Poll;

use outboard_gpusim::memory::{Extent, Pitch};
use outboard_gpusim::scheduler::Class;

use super::copy::{DEVICE_MEMORY, End};
use super::{Status, detailed_call};
use crate::driver::Handle;
use crate::error::Code;

/// Writes `rows` rows of `count` patterns each.
fn fill<const SIZE: usize>(
    name: &'static str,
    [address, pitch]: [u64; 2],
    pattern: [u8; SIZE],
    [count, rows]: [u64; 2],
    stream: Handle,
) -> Status {
    let extent = Extent { width: count.saturating_mul(SIZE as u64), rows, layers: 1 };
    detailed_call(
        name,
        format_args!(" stream={stream} bytes={}", extent.width.saturating_mul(rows)),
        |driver| {
            driver.current()?;
            let stream = driver.stream(stream)?;
            if extent.is_empty() {
                return Ok(());
            }
            Code::InvalidValue
                .unless((address | pitch) % SIZE as u64 == 0, "rows must be aligned like the value")?;
            Code::InvalidValue
                .unless(rows == 1 || pitch >= extent.width, "the pitch must cover the width")?;
            let end = End { memory_type: DEVICE_MEMORY, address, pitch: Pitch { row: pitch, layer: 0 } };
            // SAFETY: an end in device memory is never pageable.
            let region = unsafe { end.region(driver, extent, true) }?;
            stream.submit(driver, Class::Transfer, move || Poll::Ready(region.fill(&pattern))).map(drop)
        },
    )
}

macro_rules! fills {
    ($value:ty, $linear:ident, $planar:ident) => {
        #[unsafe(no_mangle)]
        extern "C" fn $linear(address: u64, value: $value, count: u64, stream: Handle) -> Status {
            fill(stringify!($linear), [address, 0], value.to_le_bytes(), [count, 1], stream)
        }

        #[unsafe(no_mangle)]
        extern "C" fn $planar(
            address: u64,
            pitch: u64,
            value: $value,
            count: u64,
            rows: u64,
            stream: Handle,
        ) -> Status {
            fill(stringify!($planar), [address, pitch], value.to_le_bytes(), [count, rows], stream)
        }
    };
}

fills!(u8, cuMemsetD8Async, cuMemsetD2D8Async);
fills!(u16, cuMemsetD16Async, cuMemsetD2D16Async);
fills!(u32, cuMemsetD32Async, cuMemsetD2D32Async);
