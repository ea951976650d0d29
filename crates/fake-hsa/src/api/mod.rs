//! The exported functions. Each takes its pointers on the terms that ROCm's headers state for it.

/// Exports functions that give a status. Each body has the driver, and gives a `Result<()>`.
macro_rules! export {
    ($(fn $name:ident($driver:pat_param $(, $argument:ident: $type:ty)* $(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> Status {
            super::call(stringify!($name), |driver| {
                let $driver = driver?;
                $body
            })
        }
    )*};
}

/// Exports functions that have no way to fail, so that an error in one ends the process.
macro_rules! export_unfailing {
    ($(fn $name:ident($driver:pat_param $(, $argument:ident: $type:ty)* $(,)?) -> $result:ty $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            super::unfailing_call(stringify!($name), |$driver| $body)
        }
    )*};
}

mod copy;
mod executable;
mod memory;
mod queue;
mod signal;
mod system;

use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;

use outboard_device::hsa::api::{Handle, Status, Visitor};
use outboard_gpusim::harness::{exited_on, thread_id};

use crate::driver::Driver;
use crate::error::{Code, Error, Result, require};
use crate::settings::{HARNESS, abort_if};

fn driver(name: &str) -> Result<&'static Driver> {
    let driver = Driver::get().ok_or_else(|| Code::NotInitialized.because("hsa_init must succeed first"))?;
    abort_if!(
        name != "hsa_init" && driver.references.load(Relaxed) == 0,
        "{name} is called after hsa_shut_down"
    );
    // Other threads cannot help it.
    abort_if!(exited_on() == Some(thread_id()), "{name} is called after the runtime's exit handlers");
    Ok(driver)
}

/// Counts and logs a call, and then either fails it on request or runs it.
fn call(name: &'static str, body: impl FnOnce(Result<&'static Driver>) -> Result<()>) -> Status {
    if let Some(code) = HARNESS.note_call(name, format_args!("")) {
        return code as Status;
    }
    let Err(Error(code, reason)) = body(driver(name)) else { return Code::Success as Status };
    reason.into_iter().for_each(|reason| HARNESS.complain(format_args!("{name}: {code:?}: {reason}")));
    code as Status
}

fn unfailing_call<T>(name: &'static str, body: impl FnOnce(&'static Driver) -> Result<T>) -> T {
    HARNESS.note_call(name, format_args!(""));
    driver(name).and_then(body).unwrap_or_else(|Error(_, reason)| {
        HARNESS.abort(format_args!("{name}: {}", reason.unwrap_or_default()))
    })
}

/// Where a call puts a result. The caller has made room for what the header says.
#[repr(transparent)]
struct Out(*mut c_void);

impl Out {
    fn put<T>(self, value: T) -> Result<()> {
        require!(!self.0.is_null(), InvalidArgument, "a pointer is null");
        // SAFETY: the caller has made room for a `T`.
        unsafe { self.0.cast::<T>().write(value) };
        Ok(())
    }

    /// Fills all `room` bytes, as the real runtime may.
    fn put_text(self, text: &str, room: usize) -> Result<()> {
        let bytes = text.bytes().chain(std::iter::repeat(0)).take(room);
        bytes.enumerate().try_for_each(|(at, byte)| Out(self.0.wrapping_byte_add(at)).put(byte))
    }
}

/// Stops at the first status that is not success, and gives that.
fn visit(
    name: &'static str,
    visitor: Option<Visitor>,
    data: *mut c_void,
    list: impl FnOnce(&Driver) -> Result<Vec<Handle>>,
) -> Status {
    let mut answer = 0;
    let status = call(name, |driver| {
        let visitor = visitor.ok_or_else(|| Code::InvalidArgument.because("the callback is null"))?;
        // SAFETY: the visitor was given with this data.
        answer = list(driver?)?
            .into_iter()
            .map(|handle| unsafe { visitor(handle, data) })
            .find(|&answer| answer != 0)
            .unwrap_or(0);
        Ok(())
    });
    if status == 0 { answer } else { status }
}

/// # Safety
/// Unless it is null, `first` points at `count` handles.
unsafe fn handles(count: u32, first: *const Handle) -> Result<Vec<Handle>> {
    require!(
        (count == 0) == first.is_null(),
        InvalidArgument,
        "a list must be null if, and only if, it is empty"
    );
    // SAFETY: passed on from the caller.
    Ok((0..count as usize).map(|index| unsafe { *first.add(index) }).collect())
}

fn unknown(attribute: i32) -> Result<()> {
    Err(Code::InvalidArgument.because(format!("the test driver does not know the attribute {attribute:#x}")))
}
