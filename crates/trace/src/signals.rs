//! Saves the trace when a signal is about to end the program.

use std::ffi::c_int;
use std::mem::zeroed;
use std::ptr::{null, null_mut};

use crate::writer::Writer;

const FATAL: [c_int; 8] = {
    use libc::*;
    [SIGHUP, SIGINT, SIGILL, SIGABRT, SIGBUS, SIGFPE, SIGSEGV, SIGTERM]
};

extern "C" fn close_and_die(signal: c_int) {
    crate::started_writer().into_iter().for_each(Writer::close_in_haste);
    // SAFETY: both calls are allowed in a handler.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}

/// Leaves alone each signal that the program handles or ignores.
pub fn close_on_fatal_ones() {
    for signal in FATAL {
        // SAFETY: the records are valid, and the handler does only what a handler may.
        unsafe {
            let mut action: libc::sigaction = zeroed();
            if libc::sigaction(signal, null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_DFL {
                action.sa_sigaction = close_and_die as extern "C" fn(c_int) as usize;
                action.sa_flags = libc::SA_ONSTACK;
                libc::sigaction(signal, &action, null_mut());
            }
        }
    }
}

/// A thread that `work` starts takes none of the program's signals.
pub fn all_blocked<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the sets are valid.
    unsafe {
        let (mut all, mut before) = (zeroed(), zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let outcome = work();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, null_mut());
        outcome
    }
}
