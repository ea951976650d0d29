//! Refuses a program that uses MPI itself. Its `MPI_COMM_WORLD` would hold the workers, who never answer it.

use std::ffi::{CStr, CString, c_int, c_void};
use std::time::Duration;

use outboard_mpi::is_mpi_loaded;

const WATCH_EVERY: Duration = Duration::from_secs(1);

/// The program's name is empty.
fn modules() -> Vec<CString> {
    unsafe extern "C" fn add(module: *mut libc::dl_phdr_info, _: usize, names: *mut c_void) -> c_int {
        // SAFETY: the loader passes a module with a name, and the list that it was given.
        unsafe { (*names.cast::<Vec<CString>>()).push(CStr::from_ptr((*module).dlpi_name).into()) };
        0
    }
    let mut names = Vec::<CString>::new();
    // SAFETY: the list outlasts the call.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut names).cast()) };
    names
}

fn refuse_among(modules: &[CString]) {
    if let Some(name) = modules.iter().find(|name| is_mpi_loaded(name)) {
        let user = if name.is_empty() { "it".into() } else { name.to_string_lossy() };
        super::refuse(format!(
            "the program uses MPI itself ({user} is linked to it), and would wait for the workers as if they were its own ranks\n\
             Start each of its ranks with plain 'outboard run', or link it without MPI."
        ));
    }
}

pub fn refuse_present() {
    refuse_among(&modules());
}

/// For the libraries that the program opens later, as Python does. The present ones include Outboard's MPI.
pub fn watch() {
    let mut known = modules();
    // Signals are for the program's own threads.
    // SAFETY: the mask is put back as it was.
    unsafe {
        let (mut all, mut usual) = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut usual);
        let _ = std::thread::Builder::new().spawn(move || {
            loop {
                std::thread::sleep(WATCH_EVERY);
                let new: Vec<CString> = modules().into_iter().filter(|name| !known.contains(name)).collect();
                refuse_among(&new);
                known.extend(new);
            }
        });
        libc::pthread_sigmask(libc::SIG_SETMASK, &usual, std::ptr::null_mut());
    }
}
