//! Translates a program's machine code as it runs, so that every access consults the shadow bits.
//!
//! A followed thread runs copies of its basic blocks, with a test before each load and store. Its own
//! code is left as it is, and its stack holds the original return addresses, so exceptions, `longjmp`
//! and backtraces work. Signal handlers run untranslated, and return into the copy that they interrupted.
//!
//! This library is entered between any two instructions, perhaps inside `malloc` or the dynamic loader.
//! So it has a heap of its own, and uses neither the loader nor Rust's thread-local storage.

mod accesses;
mod aims;
mod assembler;
mod block;
mod cache;
mod faults;
mod gate;
mod heap;
mod lanes;
mod operands;
mod regions;
mod routines;
mod system_calls;
mod walks;

use std::sync::OnceLock;

use outboard_shadow::watch::{Hooks, Watch};

static HOOKS: OnceLock<&'static Hooks> = OnceLock::new();

fn hooks() -> &'static Hooks {
    HOOKS.get().expect("`start` comes first")
}

#[unsafe(no_mangle)]
static OUTBOARD_WATCH: Watch =
    Watch { start, follow: gate::follow, leave: gate::leave, stop, heap_block: routines::heap_block };

extern "C" fn start(hooks: &'static Hooks) -> bool {
    HOOKS.get_or_init(|| hooks);
    regions::start(hooks.suspect as usize);
    faults::start();
    cache::start().is_some()
}

extern "C" fn stop() {
    cache::with(cache::Cache::stop);
}

/// Runs work that takes a lock, which a signal handler could leave locked by jumping away.
fn without_signals<T>(work: impl FnOnce() -> T) -> T {
    let mask = |how: i32, set: u64| {
        let mut old = 0u64;
        // SAFETY: both sets have the size that is given.
        unsafe {
            libc::syscall(libc::SYS_rt_sigprocmask, how, &raw const set, &raw mut old, size_of::<u64>())
        };
        old
    };
    let old = mask(libc::SIG_BLOCK, !(1 << (libc::SIGSEGV - 1)));
    let outcome = work();
    mask(libc::SIG_SETMASK, old);
    outcome
}

/// Runs work that the program must not notice.
fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the variable is this thread's own.
    unsafe {
        let errno = *libc::__errno_location();
        let outcome = work();
        *libc::__errno_location() = errno;
        outcome
    }
}
