//! `outboard worker`, which `outboard check` starts for each device, with the program's socket as its input.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use outboard_check::Greeting;
use outboard_check::folder::Folder;

const THREAD_STACK: usize = 8 << 20;

unsafe extern "C" {
    fn pthread_setattr_default_np(attributes: &libc::pthread_attr_t) -> libc::c_int;
}

#[derive(clap::Args)]
pub struct Arguments {
    folder: PathBuf,
    /// The limit on the stack that the program has.
    stack_limit: u64,
    greeting: Vec<u32>,
}

pub fn execute(Arguments { folder, stack_limit, greeting }: Arguments) -> Result<ExitCode> {
    let greeting =
        Greeting::from_words(greeting.try_into().ok().context("only 'outboard check' starts a worker")?);
    let socket = std::io::stdin().as_fd().try_clone_to_owned()?;
    // SAFETY: a kernel that reads its input is to find it empty, and nothing here has read from it.
    unsafe { libc::dup2(File::open("/dev/null")?.as_raw_fd(), libc::STDIN_FILENO) };
    crate::check::set_stack_limit(stack_limit)?;
    // The C library has taken the huge limit that this process started with as the size of a thread's stack.
    // SAFETY: the calls fill and read a record of the right type.
    unsafe {
        let mut attributes = std::mem::zeroed();
        libc::pthread_attr_init(&mut attributes);
        libc::pthread_attr_setstacksize(&mut attributes, THREAD_STACK);
        pthread_setattr_default_np(&attributes);
    }
    outboard_check::worker::serve(&Folder(folder), greeting, socket.into())?;
    // SAFETY: it has no preconditions. A kernel may be running, so no library is to tidy up.
    unsafe { libc::_exit(0) }
}
