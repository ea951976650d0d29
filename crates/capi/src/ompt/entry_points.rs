//! The functions that a tool finds through a device's lookup.

use std::ffi::{CStr, c_char, c_int, c_uint};

use outboard_runtime::now;

use super::abi::Id;
use super::buffers::{Complete, RECORD_BYTES, Request};
use super::devices::Device;
use crate::libomp;

pub const DOCUMENTATION: &CStr = c"Outboard offers the standard tracing entry points, and no native records.";

const SET_ERROR: c_int = 0;
const SET_NEVER: c_int = 1;
const SET_ALWAYS: c_int = 5;
const RECORD_OMPT: c_int = 1;
const RECORD_INVALID: c_int = 3;

/// # Safety
/// The name is null or a C string.
pub unsafe extern "C" fn lookup(name: *const c_char) -> usize {
    macro_rules! find {
        ($wanted:expr; $($name:ident)*) => {
            [$((stringify!($name), $name as *const () as usize)),*].into_iter().find(|(name, _)| name.as_bytes() == $wanted)
        };
    }
    // SAFETY: passed on from the caller.
    let wanted = if name.is_null() { c"" } else { unsafe { CStr::from_ptr(name) } };
    let found = find!(wanted.to_bytes();
        ompt_get_device_num_procs ompt_get_device_time ompt_translate_time
        ompt_set_trace_ompt ompt_set_trace_native
        ompt_start_trace ompt_pause_trace ompt_flush_trace ompt_stop_trace
        ompt_advance_buffer_cursor ompt_get_record_type
        ompt_get_record_ompt ompt_get_record_native ompt_get_record_abstract
    );
    found.map_or(0, |(_, address)| address)
}

extern "C" fn ompt_get_device_num_procs(device: Option<&Device>) -> c_int {
    device.map_or(0, |device| device.context.info().compute_units as c_int)
}

/// Records carry the host's clock. A GPU's own clock gives only their lengths.
extern "C" fn ompt_get_device_time(_: Option<&Device>) -> u64 {
    now()
}

/// Gives the time as `omp_get_wtime` would have.
extern "C" fn ompt_translate_time(_: Option<&Device>, time: u64) -> f64 {
    static ORIGIN: std::sync::OnceLock<(f64, u64)> = std::sync::OnceLock::new();
    let (seconds, origin) = *ORIGIN.get_or_init(|| {
        // SAFETY: that is the function's signature.
        let read = |address| unsafe { std::mem::transmute::<usize, extern "C" fn() -> f64>(address)() };
        (libomp().address(c"omp_get_wtime").map_or(0.0, read), now())
    });
    seconds + time.wrapping_sub(origin) as i64 as f64 / 1e9
}

extern "C" fn ompt_set_trace_ompt(device: Option<&Device>, enable: c_uint, kind: c_uint) -> c_int {
    device.map_or(
        SET_ERROR,
        |device| if device.trace.select(kind, enable > 0) { SET_ALWAYS } else { SET_NEVER },
    )
}

extern "C" fn ompt_set_trace_native(device: Option<&Device>, _: c_int, _: c_int) -> c_int {
    device.map_or(SET_ERROR, |_| SET_NEVER)
}

extern "C" fn ompt_start_trace(
    device: Option<&Device>,
    request: Option<Request>,
    complete: Option<Complete>,
) -> c_int {
    device.zip(request.zip(complete)).is_some_and(|(device, callbacks)| device.trace.start(callbacks)).into()
}

extern "C" fn ompt_pause_trace(device: Option<&Device>, is_paused: c_int) -> c_int {
    device.is_some_and(|device| device.trace.pause(is_paused != 0)).into()
}

extern "C" fn ompt_flush_trace(device: Option<&Device>) -> c_int {
    device.is_some_and(|device| device.trace.flush()).into()
}

extern "C" fn ompt_stop_trace(device: Option<&Device>) -> c_int {
    device.is_some_and(|device| device.trace.stop()).into()
}

extern "C" fn ompt_advance_buffer_cursor(
    _: usize,
    buffer: usize,
    bytes: usize,
    cursor: usize,
    next: Option<&mut usize>,
) -> c_int {
    let is_inside =
        cursor.checked_sub(buffer).is_some_and(|offset| offset.saturating_add(2 * RECORD_BYTES) <= bytes);
    next.filter(|_| is_inside).map(|next| *next = cursor + RECORD_BYTES).is_some().into()
}

extern "C" fn ompt_get_record_type(_: usize, cursor: usize) -> c_int {
    if cursor == 0 { RECORD_INVALID } else { RECORD_OMPT }
}

extern "C" fn ompt_get_record_ompt(_: usize, cursor: usize) -> usize {
    cursor
}

/// No record is a native one.
extern "C" fn ompt_get_record_native(_: usize, _: usize, _: *mut Id) -> usize {
    0
}

extern "C" fn ompt_get_record_abstract(_: usize) -> usize {
    0
}
