//! Refuses a program that uses MPI itself. Its `MPI_COMM_WORLD` would hold the workers, who never answer it.

use std::time::Duration;

use outboard_mpi::{Module, modules};

const WATCH_EVERY: Duration = Duration::from_secs(1);

fn refuse_among(modules: &[Module]) {
    if let Some(Module { name, .. }) = modules.iter().find(|module| module.has_mpi()) {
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
                let new: Vec<_> = modules().into_iter().filter(|module| !known.contains(module)).collect();
                refuse_among(&new);
                known.extend(new);
            }
        });
        libc::pthread_sigmask(libc::SIG_SETMASK, &usual, std::ptr::null_mut());
    }
}
