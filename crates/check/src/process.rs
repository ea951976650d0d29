//! What the program and its workers both do with their process.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use outboard_shadow::COMMON;

unsafe extern "C" {
    pub static stdout: *mut libc::FILE;
    pub static stderr: *mut libc::FILE;
    fn ftrylockfile(stream: *mut libc::FILE) -> libc::c_int;
}

/// By which other processes open a process's file.
pub fn path_of(process: u32, descriptor: u32) -> PathBuf {
    format!("/proc/{process}/fd/{descriptor}").into()
}

pub fn own_path(file: &File) -> PathBuf {
    path_of(std::process::id(), file.as_raw_fd() as u32)
}

pub fn map_common(file: &File) -> io::Result<()> {
    let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_FIXED_NOREPLACE);
    // SAFETY: nothing is replaced.
    unsafe {
        if libc::mmap(COMMON.start as _, COMMON.len(), access, flags, file.as_raw_fd(), 0) == libc::MAP_FAILED
        {
            return Err(io::Error::last_os_error());
        }
        libc::madvise(COMMON.start as _, COMMON.len(), libc::MADV_DONTDUMP);
    }
    Ok(())
}

/// Writes out what has been printed, unless a thread that cannot go on holds the stream.
pub fn flush() {
    // SAFETY: the stream is the C library's, and the process is about to end, so it can stay locked.
    unsafe {
        if (0..1000).any(|_| ftrylockfile(stdout) == 0 || libc::usleep(100) > 0) {
            libc::fflush(stdout);
        }
    }
}

/// Ends at once, since other threads may be anywhere.
pub fn end(status: i32) -> ! {
    flush();
    // SAFETY: it has no preconditions.
    unsafe { libc::_exit(status) }
}
