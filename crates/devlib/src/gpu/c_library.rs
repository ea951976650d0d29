//! The few functions of the C library that kernels commonly call, and the `error` directive.

use crate::mailbox::{self, Kind};
use crate::{Opaque, export, platform};

const SEVERITY_WARNING: i32 = 1;

fn print(format: &core::ffi::CStr, mut argument: u64) -> i32 {
    platform::print(format.as_ptr().cast(), (&raw mut argument).cast())
}

export! {
    /// What the variadic `printf` in the glue calls.
    fn __outboard_print(format: *const u8, arguments: Opaque) -> i32 { platform::print(format, arguments) }

    fn puts(text: Opaque) -> i32 { print(c"%s\n", text as u64) }

    fn putchar(character: u32) -> u32 {
        print(c"%c", character.into());
        character
    }

    fn abort() -> ! { platform::fail(c"a kernel called abort", []) }
    fn __cxa_pure_virtual() -> ! { platform::fail(c"a kernel called a pure virtual function", []) }

    fn __kmpc_error(_: Opaque, severity: i32, message: Opaque) {
        if severity != SEVERITY_WARNING {
            platform::fail(c"a kernel reached an error directive: %s", [message as u64]);
        }
        platform::report(Kind::Warning, c"a kernel reached an error directive: %s", [message as u64]);
    }

    fn strlen(text: *const u8) -> usize { mailbox::bytes_of(text, usize::MAX).len() }

    fn memcmp(left: *const u8, right: *const u8, bytes: usize) -> i32 {
        let mut differences = (0..bytes).map(|at| i32::from(*left.add(at)) - i32::from(*right.add(at)));
        differences.find(|&difference| difference != 0).unwrap_or(0)
    }

    fn strcmp(left: *const u8, right: *const u8) -> i32 { memcmp(left, right, strlen(left) + 1) }
}
