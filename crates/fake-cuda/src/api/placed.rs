//! Virtual memory management: reserving addresses, and mapping whole allocations into them.

use std::collections::BTreeMap;
use std::sync::Mutex;

use outboard_gpusim::memory::{Kind, Request};

use super::{Out, Status, call, detailed_call, required};
use crate::driver::Handle;
use crate::error::{Code, Result};

const GRANULARITY: u64 = 2 << 20;
const PINNED: i32 = 1;
const ON_DEVICE: i32 = 1;
const READ_WRITE: i32 = 3;

struct State {
    /// Sizes, by address.
    reserved: BTreeMap<u64, u64>,
    /// Each handle's size and device.
    created: BTreeMap<Handle, (u64, i32)>,
    /// Likewise by address. Kernels and copies see a mapping only once access to it is set.
    mapped: BTreeMap<u64, (u64, i32)>,
}

static STATE: Mutex<State> =
    Mutex::new(State { reserved: BTreeMap::new(), created: BTreeMap::new(), mapped: BTreeMap::new() });

/// The start of `CUmemAllocationProp`.
#[repr(C)]
struct Properties {
    kind: i32,
    handle_types: i32,
    location: [i32; 2],
}

/// `CUmemAccessDesc`
#[repr(C)]
struct Access {
    location: [i32; 2],
    flags: i32,
}

fn check_size(bytes: u64, flags: u64) -> Result<()> {
    Code::InvalidValue.unless(flags == 0, "the flags must be 0")?;
    Code::InvalidValue
        .unless(bytes > 0 && bytes.is_multiple_of(GRANULARITY), "the size is no multiple of the granularity")
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAddressReserve(
    address: Out<u64>,
    bytes: u64,
    _align: u64,
    hint: u64,
    flags: u64,
) -> Status {
    detailed_call("cuMemAddressReserve", format_args!(" bytes={bytes}"), |_| {
        let address = check_size(bytes, flags).and(required(address))?;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a new mapping at a hinted address disturbs nothing.
        let start = unsafe { libc::mmap(hint as _, bytes as usize, libc::PROT_NONE, flags, -1, 0) };
        Code::OutOfMemory.unless(start != libc::MAP_FAILED, "there is no free range of that size")?;
        STATE.lock().unwrap().reserved.insert(start as u64, bytes);
        address.write(start as u64);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAddressFree(address: u64, bytes: u64) -> Status {
    call("cuMemAddressFree", |_| {
        let mut state = STATE.lock().unwrap();
        Code::InvalidValue
            .unless(state.reserved.get(&address) == Some(&bytes), "it is not one reservation")?;
        let is_unmapped = state.mapped.range(address..address + bytes).next().is_none();
        Code::InvalidValue.unless(is_unmapped, "memory is still mapped there")?;
        state.reserved.remove(&address);
        // SAFETY: this is the mapping made for the reservation, which nothing can access.
        unsafe { libc::munmap(address as _, bytes as usize) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemCreate(
    handle: Out<Handle>,
    bytes: u64,
    wanted: Option<&Properties>,
    flags: u64,
) -> Status {
    detailed_call("cuMemCreate", format_args!(" bytes={bytes}"), |driver| {
        let (handle, wanted) = (check_size(bytes, flags).and(required(handle))?, required(wanted)?);
        let [place, device] = wanted.location;
        let is_plain = (wanted.kind, wanted.handle_types, place) == (PINNED, 0, ON_DEVICE);
        Code::NotSupported.unless(is_plain, "the test driver has only private memory on a device")?;
        if bytes > driver.primary(device)?.gpu.memory.available() {
            return Err(Code::OutOfMemory.into());
        }
        STATE.lock().unwrap().created.insert(*handle.write(Handle::new()), (bytes, device));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemRelease(handle: Handle) -> Status {
    call("cuMemRelease", |_| {
        let was_live = STATE.lock().unwrap().created.remove(&handle).is_some();
        Code::InvalidValue.unless(was_live, "the handle is not live")
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemMap(address: u64, bytes: u64, offset: u64, handle: Handle, flags: u64) -> Status {
    call("cuMemMap", |_| {
        check_size(bytes, flags | offset)?;
        let mut state = STATE.lock().unwrap();
        let created = state.created.get(&handle).copied().filter(|&(size, _)| size == bytes);
        let created = created.ok_or_else(|| Code::InvalidValue.because("map all of one live handle"))?;
        let end = address.saturating_add(bytes);
        let is_reserved =
            state.reserved.range(..=address).next_back().is_some_and(|(at, size)| end <= at + size);
        let is_taken =
            state.mapped.range(..end).next_back().is_some_and(|(at, (size, _))| address < at + size);
        let is_free = address.is_multiple_of(GRANULARITY) && is_reserved && !is_taken;
        Code::InvalidValue.unless(is_free, "the range must be aligned, reserved and not mapped")?;
        state.mapped.insert(address, created);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemSetAccess(address: u64, len: u64, access: Option<&Access>, count: usize) -> Status {
    call("cuMemSetAccess", |driver| {
        let (access, context) = (required(access)?, driver.current()?);
        let device = context.device as i32;
        let is_plain = (count, access.location, access.flags) == (1, [ON_DEVICE, device], READ_WRITE)
            && STATE.lock().unwrap().mapped.get(&address) == Some(&(len, device));
        Code::NotSupported
            .unless(is_plain, "the test driver gives one whole mapping to its own, current device")?;
        let request =
            Request { kind: Kind::Device, owner: context.owner, len, align: 1, budget: &context.gpu.memory };
        let allocation = driver.space.find(address).or_else(|| driver.space.allocate_at(address, request));
        allocation.map(drop).ok_or(Code::OutOfMemory.into())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemUnmap(address: u64, bytes: u64) -> Status {
    call("cuMemUnmap", |driver| {
        let size = STATE.lock().unwrap().mapped.get(&address).map(|&(size, _)| size);
        Code::InvalidValue.unless(size == Some(bytes), "it is not one mapping")?;
        if let Some(allocation) = driver.space.find(address) {
            driver.context_owning(allocation.owner).inspect(|context| context.wait_before_freeing(driver));
            driver.space.free(&allocation);
        }
        STATE.lock().unwrap().mapped.remove(&address);
        Ok(())
    })
}
