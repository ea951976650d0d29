//! Runs a replay in a process of its own, with all addresses free, which a kernel may crash or hang.

use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use anyhow::{Context, Result, anyhow, bail};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// # Safety
/// The process has only this thread, and has started neither libomp nor a GPU's driver.
pub unsafe fn in_child<T: Serialize + DeserializeOwned>(
    seconds: Option<u32>,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let (mut reader, mut writer) = std::io::pipe()?;
    // SAFETY: passed on from the caller.
    let child = unsafe { libc::fork() };
    if child == 0 {
        // SAFETY: these calls affect only the child.
        unsafe {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            libc::alarm(seconds.unwrap_or(0));
        }
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        let outcome = outcome
            .unwrap_or_else(|_| Err(anyhow!("Outboard has a bug")))
            .map_err(|error| format!("{error:#}"));
        let sent = serde_json::to_vec(&outcome).is_ok_and(|message| writer.write_all(&message).is_ok());
        // SAFETY: what kernels printed is flushed. The image's destructors would meet replayed data.
        unsafe {
            libc::fflush(std::ptr::null_mut());
            libc::_exit((!sent).into())
        }
    }
    if child < 0 {
        return Err(std::io::Error::last_os_error()).context("cannot start a process");
    }
    drop(writer);
    let (mut message, mut status) = (Vec::new(), 0);
    reader.read_to_end(&mut message)?;
    // SAFETY: the call fills in the status of this process's own child.
    unsafe { libc::waitpid(child, &mut status, 0) };
    let status = ExitStatus::from_raw(status);
    match (serde_json::from_slice::<Result<T, String>>(&message), status.signal()) {
        (Ok(outcome), _) => outcome.map_err(|cause| anyhow!(cause)),
        (_, Some(libc::SIGALRM)) => bail!("it did not end in {} s", seconds.unwrap_or(0)),
        (_, Some(libc::SIGSEGV | libc::SIGBUS)) => bail!(
            "the kernel crashed ({status})\n\
             If it did not in the program, it follows a pointer to memory that is not the device's."
        ),
        _ => bail!("the kernel ended its process ({status})"),
    }
}
