//! Questions about an address.

use outboard_gpusim::memory::{Allocation, Kind};

use super::copy::{DEVICE_MEMORY, HOST_MEMORY, is_on_host};
use super::{Status, call};
use crate::driver::Driver;
use crate::error::{Code, Result};

const CONTEXT: u32 = 1;
const MEMORY_TYPE: u32 = 2;
const DEVICE_POINTER: u32 = 3;
const HOST_POINTER: u32 = 4;
const SYNC_MEMOPS: u32 = 6;
const BUFFER_ID: u32 = 7;
const IS_MANAGED: u32 = 8;
const DEVICE_ORDINAL: u32 = 9;
const RANGE_START: u32 = 11;
const RANGE_SIZE: u32 = 12;
const MAPPED: u32 = 13;
/// The ordinal of memory that no device knows.
const NO_DEVICE: u64 = -2i64 as u64;

fn size_of_answer(attribute: u32) -> Result<usize> {
    match attribute {
        CONTEXT | DEVICE_POINTER | HOST_POINTER | BUFFER_ID | RANGE_START | RANGE_SIZE => Ok(8),
        MEMORY_TYPE | SYNC_MEMOPS | IS_MANAGED | DEVICE_ORDINAL | MAPPED => Ok(4),
        5 | 10 | 14..=21 => Err(Code::NotSupported.because("the test driver lacks this attribute")),
        _ => Err(Code::InvalidValue.because("the attribute is unknown")),
    }
}

/// `None` if the allocation has no such value.
fn answer(driver: &Driver, allocation: &Allocation, address: u64, attribute: u32) -> Option<u64> {
    let context = driver.context_owning(allocation.owner)?;
    Some(match attribute {
        CONTEXT => context.handle.0,
        MEMORY_TYPE if is_on_host(allocation.kind) => HOST_MEMORY.into(),
        MEMORY_TYPE => DEVICE_MEMORY.into(),
        DEVICE_POINTER => driver.current().ok()?.rights().allow(allocation).then_some(address)?,
        HOST_POINTER => allocation.kind.is_host_visible().then_some(address)?,
        BUFFER_ID => allocation.serial,
        IS_MANAGED => (allocation.kind == Kind::Managed).into(),
        DEVICE_ORDINAL => context.device as u64,
        RANGE_START => allocation.start,
        RANGE_SIZE => allocation.len,
        MAPPED => 1,
        _ => 0,
    })
}

/// # Safety
/// `place` must be null or have room for the attribute's type.
unsafe fn write_answer(place: *mut u8, attribute: u32, value: u64) -> Result<()> {
    let size = size_of_answer(attribute)?;
    Code::InvalidValue.unless(!place.is_null(), "a pointer is null")?;
    // SAFETY: the caller vouches for the room.
    unsafe { place.copy_from_nonoverlapping(value.to_le_bytes().as_ptr(), size) };
    Ok(())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuPointerGetAttribute(place: *mut u8, attribute: u32, address: u64) -> Status {
    call("cuPointerGetAttribute", |driver| {
        if attribute == DEVICE_POINTER {
            driver.current()?;
        }
        let value = driver.space.find(address).and_then(|found| answer(driver, &found, address, attribute));
        // SAFETY: the caller provides the room.
        unsafe { write_answer(place, attribute, value.ok_or(Code::InvalidValue)?) }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuPointerGetAttributes(
    count: u32,
    attributes: *const u32,
    places: *const *mut u8,
    address: u64,
) -> Status {
    call("cuPointerGetAttributes", |driver| {
        Code::InvalidValue
            .unless(count > 0 && !attributes.is_null() && !places.is_null(), "a list is empty")?;
        let allocation = driver.space.find(address);
        (0..count as usize).try_for_each(|index| {
            // SAFETY: both lists have `count` items.
            let (attribute, place) = unsafe { (*attributes.add(index), *places.add(index)) };
            let value = allocation.as_ref().and_then(|found| answer(driver, found, address, attribute));
            let default = if attribute == DEVICE_ORDINAL { NO_DEVICE } else { 0 };
            // SAFETY: the caller provides the room.
            unsafe { write_answer(place, attribute, value.unwrap_or(default)) }
        })
    })
}
