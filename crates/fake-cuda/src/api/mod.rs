//! The exported functions. Each takes its pointers on the terms that `cuda.h` states for it.

#![allow(non_snake_case)]

/// Exports the older name of a function whose `_v2` form takes the same arguments.
macro_rules! older_name {
    ($old:ident = $new:ident($($argument:ident: $type:ty),*)) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $old($($argument: $type),*) -> $crate::api::Status {
            // SAFETY: both names have the one contract.
            #[allow(unused_unsafe)]
            unsafe { $new($($argument),*) }
        }
    };
}

mod absent;
mod context;
mod copy;
mod device;
mod fill;
mod launch;
mod memory;
mod module;
mod placed;
mod pointer;
mod stream;

use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::fmt::Arguments;
use std::mem::MaybeUninit;

use crate::driver::Driver;
use crate::error::{Code, Result};
use crate::settings::HARNESS;

/// `CUresult`
type Status = u32;

/// A pointer to a result, which may be null.
type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

thread_local! {
    static IN_HOST_FUNCTION: Cell<bool> = const { Cell::new(false) };
}

fn required<T>(pointer: Option<T>) -> Result<T> {
    pointer.ok_or_else(|| Code::InvalidValue.because("a pointer is null"))
}

fn put<T>(out: Out<T>, value: T) -> Result<()> {
    required(out)?.write(value);
    Ok(())
}

fn put_if_wanted<T>(out: Out<T>, value: T) {
    if let Some(out) = out {
        out.write(value);
    }
}

fn check_flags(flags: u32, known: u32) -> Result<()> {
    Code::InvalidValue.unless(flags & !known == 0, "a flag is unknown")
}

/// # Safety
/// `text` must be null or end with a NUL, and outlive the result.
unsafe fn optional_text<'a>(text: *const c_char) -> Option<&'a str> {
    // SAFETY: the caller vouches for it.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_str().unwrap_or_default())
}

/// Counts and logs a call, and then either fails it on request or runs it.
fn record(name: &'static str, details: Arguments, body: impl FnOnce() -> Result<()>) -> Status {
    if let Some(code) = HARNESS.note_call(name, details) {
        return code;
    }
    let Err(error) = body() else { return Code::Success as Status };
    if let Some(reason) = error.reason {
        HARNESS.complain(format_args!("{name}: {}: {reason}", error.code.name()));
    }
    error.code as Status
}

/// A call that works before `cuInit`.
fn early_call(name: &'static str, body: impl FnOnce() -> Result<()>) -> Status {
    record(name, format_args!(""), body)
}

/// A call whose line in the log ends with `details`.
fn detailed_call(
    name: &'static str,
    details: Arguments,
    body: impl FnOnce(&'static Driver) -> Result<()>,
) -> Status {
    record(name, details, || {
        if outboard_gpusim::harness::exited_on().is_some() {
            return Err(Code::Deinitialized.into());
        }
        Code::NotPermitted.unless(!IN_HOST_FUNCTION.get(), "a host function must not call the driver")?;
        body(Driver::get().ok_or_else(|| Code::NotInitialized.because("cuInit must succeed first"))?)
    })
}

fn call(name: &'static str, body: impl FnOnce(&'static Driver) -> Result<()>) -> Status {
    detailed_call(name, format_args!(""), body)
}
