//! Start-up, error texts and device queries.

use std::ffi::{CStr, c_char};

use super::{Out, Status, call, check_flags, early_call, put};
use crate::driver::Driver;
use crate::error::{Code, Result, describe};
use crate::settings::SETTINGS;

#[unsafe(no_mangle)]
extern "C" fn cuInit(flags: u32) -> Status {
    early_call("cuInit", || check_flags(flags, 0).and_then(|()| Driver::initialize()))
}

#[unsafe(no_mangle)]
extern "C" fn cuDriverGetVersion(version: Out<u32>) -> Status {
    early_call("cuDriverGetVersion", || put(version, SETTINGS.driver_version))
}

fn put_text(out: Out<*const c_char>, text: Option<&'static CStr>) -> Result<()> {
    put(out, text.map_or(std::ptr::null(), CStr::as_ptr))?;
    text.map(drop).ok_or(Code::InvalidValue.into())
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorName(code: u32, name: Out<*const c_char>) -> Status {
    early_call("cuGetErrorName", || put_text(name, describe(code).map(|(name, _)| name)))
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorString(code: u32, text: Out<*const c_char>) -> Status {
    early_call("cuGetErrorString", || put_text(text, describe(code).map(|(_, description)| description)))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetCount(count: Out<i32>) -> Status {
    call("cuDeviceGetCount", |driver| put(count, driver.primaries.len() as i32))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(device: Out<i32>, ordinal: i32) -> Status {
    call("cuDeviceGet", |driver| driver.primary(ordinal).and_then(|_| put(device, ordinal)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDeviceGetName(buffer: *mut u8, room: i32, device: i32) -> Status {
    call("cuDeviceGetName", |driver| {
        Code::InvalidValue.unless(!buffer.is_null() && room > 0, "the buffer must have room")?;
        let mut name = driver.primary(device)?.gpu.name().into_bytes();
        name.truncate(room as usize - 1);
        name.push(0);
        // SAFETY: the caller's buffer has `room` bytes, and the name has no more.
        unsafe { buffer.copy_from_nonoverlapping(name.as_ptr(), name.len()) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetUuid_v2(uuid: Out<[u8; 16]>, device: i32) -> Status {
    call("cuDeviceGetUuid", |driver| put(uuid, driver.primary(device)?.gpu.uuid()))
}
older_name!(cuDeviceGetUuid = cuDeviceGetUuid_v2(uuid: Out<[u8; 16]>, device: i32));

#[unsafe(no_mangle)]
extern "C" fn cuDeviceTotalMem_v2(bytes: Out<u64>, device: i32) -> Status {
    call("cuDeviceTotalMem", |driver| put(bytes, driver.primary(device)?.gpu.memory.limit()))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetAttribute(value: Out<u32>, attribute: u32, device: i32) -> Status {
    call("cuDeviceGetAttribute", |driver| {
        put(value, driver.primary(device)?.gpu.attribute(attribute).ok_or(Code::InvalidValue)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceCanAccessPeer(can: Out<i32>, device: i32, peer: i32) -> Status {
    call("cuDeviceCanAccessPeer", |driver| {
        put(can, driver.primary(device)?.gpu.can_access(&driver.primary(peer)?.gpu).into())
    })
}
