//! Allocating, pinning and freeing.

use std::sync::{Arc, LazyLock};

use outboard_gpusim::memory::{Budget, Kind, Request};

use super::{Out, Status, call, check_flags, detailed_call, put, required};
use crate::driver::Driver;
use crate::error::{Code, Result};

const ATTACH_GLOBAL: u32 = 1;
const ATTACH_HOST: u32 = 2;
/// Portable, mapped and write-combined. With unified addresses, all pinned memory is the first two.
const HOST_ALLOC_FLAGS: u32 = 0x07;
const REGISTER_FLAGS: u32 = 0x0F;
const REGISTER_IO_MEMORY: u32 = 0x04;
const REGISTER_READ_ONLY: u32 = 0x08;

/// Pinned and managed memory are limited only by the host.
static HOST_BUDGET: LazyLock<Arc<Budget>> = LazyLock::new(|| Budget::new(u64::MAX));

fn allocate(name: &'static str, address: Out<u64>, len: u64, kind: Kind, flags: Result<()>) -> Status {
    detailed_call(name, format_args!(" bytes={len}"), |driver| {
        let (context, address) = (driver.current()?, required(address)?);
        flags?;
        Code::InvalidValue.unless(len > 0, "the size is 0")?;
        let budget = if kind == Kind::Device { &context.gpu.memory } else { &HOST_BUDGET };
        let request = Request { kind, owner: context.owner, len, align: 1, budget };
        address.write(driver.space.allocate(request).ok_or(Code::OutOfMemory)?.start);
        Ok(())
    })
}

fn free(driver: &Driver, address: u64, is_right_kind: fn(Kind) -> bool, otherwise: Code) -> Result<()> {
    driver.current()?;
    if address == 0 {
        return Ok(());
    }
    let found =
        driver.space.find(address).filter(|found| found.start == address && is_right_kind(found.kind));
    let refusal = || otherwise.because(format!("{address:#x} does not start a live range of this kind"));
    let allocation = found.ok_or_else(refusal)?;
    driver.context_owning(allocation.owner).inspect(|context| context.wait_before_freeing(driver));
    driver.space.free(&allocation);
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetInfo_v2(free: Out<u64>, total: Out<u64>) -> Status {
    call("cuMemGetInfo", |driver| {
        let memory = &driver.current()?.gpu.memory;
        put(free, memory.available())?;
        put(total, memory.limit())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc_v2(address: Out<u64>, bytes: u64) -> Status {
    allocate("cuMemAlloc", address, bytes, Kind::Device, Ok(()))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocManaged(address: Out<u64>, bytes: u64, flags: u32) -> Status {
    let flags =
        Code::InvalidValue.unless(matches!(flags, ATTACH_GLOBAL | ATTACH_HOST), "pick one attachment");
    allocate("cuMemAllocManaged", address, bytes, Kind::Managed, flags)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocHost_v2(address: Out<u64>, bytes: u64) -> Status {
    allocate("cuMemAllocHost", address, bytes, Kind::Pinned, Ok(()))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostAlloc(address: Out<u64>, bytes: u64, flags: u32) -> Status {
    allocate("cuMemHostAlloc", address, bytes, Kind::Pinned, check_flags(flags, HOST_ALLOC_FLAGS))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFree_v2(address: u64) -> Status {
    let is_right_kind = |kind| matches!(kind, Kind::Device | Kind::Managed);
    call("cuMemFree", |driver| free(driver, address, is_right_kind, Code::InvalidValue))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeHost(address: u64) -> Status {
    call("cuMemFreeHost", |driver| free(driver, address, |kind| kind == Kind::Pinned, Code::InvalidValue))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemHostRegister_v2(address: u64, bytes: u64, flags: u32) -> Status {
    detailed_call("cuMemHostRegister", format_args!(" bytes={bytes}"), |driver| {
        let owner = driver.current()?.owner;
        check_flags(flags, REGISTER_FLAGS)?;
        Code::NotSupported.unless(flags & REGISTER_IO_MEMORY == 0, "there is no I/O memory")?;
        let is_range = address != 0 && bytes != 0 && address.checked_add(bytes).is_some();
        let on_host = is_range && !driver.space.is_device_address(address);
        Code::InvalidValue.unless(on_host, "it must be a range of host memory")?;
        // SAFETY: the caller must keep the range until it is unregistered.
        let registered =
            unsafe { driver.space.register(address, bytes, owner, flags & REGISTER_READ_ONLY != 0) };
        registered.map(drop).ok_or(Code::AlreadyRegistered.into())
    })
}
older_name!(cuMemHostRegister = cuMemHostRegister_v2(address: u64, bytes: u64, flags: u32));

#[unsafe(no_mangle)]
extern "C" fn cuMemHostUnregister(address: u64) -> Status {
    call("cuMemHostUnregister", |driver| {
        Code::InvalidValue.unless(address != 0, "the address is null")?;
        free(driver, address, |kind| matches!(kind, Kind::Registered { .. }), Code::NotRegistered)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostGetDevicePointer_v2(on_device: Out<u64>, address: u64, flags: u32) -> Status {
    call("cuMemHostGetDevicePointer", |driver| {
        driver.current()?;
        check_flags(flags, 0)?;
        match driver.space.find(address).map(|allocation| allocation.kind) {
            Some(Kind::Pinned | Kind::Registered { .. }) => put(on_device, address),
            _ => Err(Code::InvalidValue.into()),
        }
    })
}
