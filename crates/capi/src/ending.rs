//! Ends a program that cannot go on, without losing what it has printed. That needs no memory.

use std::cell::Cell;
use std::ffi::c_int;
use std::io::{Cursor, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use outboard_runtime::report;

/// How long the program's streams and the tools get. Another thread may hold one's lock for good.
const GRACE_SECONDS: u32 = 2;
/// How long a thread waits for another that is already saying why the program ends.
const PATIENCE: Duration = Duration::from_secs(30);

/// Runs `last_words`, unless another thread was first: they tend to meet the same error.
pub fn after(last_words: impl FnOnce()) -> ! {
    static ENDING: AtomicBool = AtomicBool::new(false);
    thread_local!(static IS_SPEAKING: Cell<bool> = const { Cell::new(false) });
    if !IS_SPEAKING.replace(true) && ENDING.swap(true, Ordering::Relaxed) {
        std::thread::sleep(PATIENCE);
    } else {
        last_words();
    }
    flush();
    std::process::abort()
}

/// Writes out C's streams, and aborts the program soon, whatever this thread is stuck in by then.
pub fn flush() {
    extern "C" fn abort(_: c_int) {
        std::process::abort()
    }
    // SAFETY: the set is valid, a handler may abort, and a null stream means all of them.
    unsafe {
        let mut alarm = std::mem::zeroed();
        libc::sigaddset(&mut alarm, libc::SIGALRM);
        libc::signal(libc::SIGALRM, abort as extern "C" fn(c_int) as usize);
        libc::alarm(GRACE_SECONDS);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &alarm, std::ptr::null_mut());
        libc::fflush(std::ptr::null_mut());
    }
}

#[cold]
pub fn out_of_memory(bytes: usize) -> ! {
    after(|| {
        let mut text = Cursor::new([0; 256]);
        let _ = writeln!(
            text,
            "outboard: error: out of memory: the host cannot give the runtime {bytes} bytes\n  \
             Check the job's memory limit and 'ulimit -v', or map less at a time."
        );
        let _ = std::io::stderr().write_all(&text.get_ref()[..text.position() as usize]);
    })
}

pub fn explain_panics() {
    std::panic::set_hook(Box::new(|panic| {
        after(|| {
            report::message("error", format_args!("{panic}\nThis is a fault in Outboard. Please report it."))
        })
    }));
}
