//! Puts the devices of an MPI job's workers in place of the local ones, under `outboard run --remote`.

mod lane;
pub mod overlap;
mod rivals;

use std::path::Path;

use outboard_mpi::{Job, RemoteBackend, Role, Ticket};
use outboard_runtime::report::{self, Origin};
use outboard_runtime::{Error, Runtime};

use crate::Setup;

/// Ends the program without its exit handlers: it has not started, or is stuck.
fn refuse(cause: impl Into<Option<String>>) -> ! {
    cause
        .into()
        .into_iter()
        .for_each(|cause| report::error(Origin::Routine("--remote"), None, &Error::Misuse(cause)));
    // SAFETY: it has no preconditions.
    unsafe { libc::_exit(libc::EXIT_FAILURE) }
}

pub fn install(Setup { settings, backends, .. }: &mut Setup) {
    let Some(path) = settings.text(Ticket::VARIABLE) else { return };
    if settings.text("OUTBOARD_CHECK").is_some() {
        refuse("a program is checked on the checker's own devices\nCheck it without --remote.".to_owned());
    }
    rivals::refuse_present();
    let ticket = Ticket::take(Path::new(path)).unwrap_or_else(|_| {
        refuse(format!(
            "another process of this command has taken the job's workers, and MPI lets only one join\n\
             Start a job for each program, or unset {} for those that are to use local devices.",
            Ticket::VARIABLE
        ))
    });
    let has_cpp = overlap::program_has_cpp();
    let job = Job::join(Role::Program, settings).unwrap_or_else(|fault| refuse(fault));
    rivals::watch();
    let backend = RemoteBackend::new(job).unwrap_or_else(|error| refuse(error.to_string()));
    let (count, most) = (backend.owners().len(), Runtime::MAX_DEVICES);
    if count > most {
        refuse(format!("the workers have {count} devices, and a program can have {most}"));
    }
    overlap::prepare(count, has_cpp);
    if !ticket.has_local_devices {
        backends.clear();
    }
    backends.insert(0, Box::new(backend));
}
