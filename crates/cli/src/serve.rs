//! `outboard serve`.

mod faults;
mod hosted;

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use anyhow::{Context, Result};
use outboard_device::Device;
use outboard_mpi::{Role, USAGE};
use outboard_runtime::{Settings, backends, launched, report};

use crate::{remote, run};

const USUAL_TIME_TO_JOIN: Duration = Duration::from_secs(10);
const TIME_TO_JOIN: Duration = Duration::from_secs(600);
/// MPI's farewell can wait for ever for a reply that the program no longer takes.
const TIME_TO_LEAVE: Duration = Duration::from_secs(20);

fn unless_dropped_in(time: Duration, action: impl FnOnce() + Send + 'static) -> Sender<()> {
    let (guard, dropped) = mpsc::channel();
    std::thread::spawn(move || (dropped.recv_timeout(time) == Err(RecvTimeoutError::Timeout)).then(action));
    guard
}

/// Runs no exit handler, since the main thread is inside MPI.
fn give_up(cause: &str) {
    report::message("error", cause);
    // SAFETY: it has no preconditions.
    unsafe { libc::_exit(libc::EXIT_FAILURE) }
}

pub fn execute() -> Result<ExitCode> {
    if let Some(failure) = run::restart_on_outboard()? {
        return Ok(failure);
    }
    let mut settings = Settings::default();
    settings.cpu_devices = 1;
    let settings = settings.with_environment();
    // A launcher passes them to all ranks, and they are meant for the program.
    for signal in run::ADVISORY {
        // SAFETY: it installs no code.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
    // Before MPI, which may bind this thread to one core.
    let backends = backends(&settings);
    // MPICH's launcher does not notice a rank that ends without ever joining.
    let absent = || format!("not all ranks have joined the MPI job; is the program under --remote?\n{USAGE}");
    let joining = [
        // One of the first two ranks is a worker.
        (launched().0 < 2).then(|| unless_dropped_in(USUAL_TIME_TO_JOIN, move || report::warn(absent()))),
        Some(unless_dropped_in(TIME_TO_JOIN, move || give_up(&absent()))),
    ];
    let Some(job) = remote::join(Role::Worker, &settings)? else { return Ok(ExitCode::FAILURE) };
    drop(joining);
    faults::report_as(job.own().to_string());

    let (mut devices, mut reasons) = (Vec::<Arc<dyn Device>>::new(), String::new());
    for found in backends.iter().flat_map(|backend| backend.start()) {
        match found {
            Ok(device) => devices.push(Arc::new(hosted::Hosted::new(device))),
            Err(device) => reasons += &format!("{}: {}\n", device.kind, device.reason.replace('\n', " ")),
        }
    }
    // SAFETY: the program is this version of Outboard, in the user's own job.
    let served = unsafe {
        outboard_worker::serve(job.to_program(), devices, Box::new(move |_| Ok(reasons.clone().into())))
    };
    faults::expect_exit();
    served.with_context(|| job.own().to_string())?;
    let leaving = unless_dropped_in(TIME_TO_LEAVE, move || {
        give_up(&format!("the program has ended, but MPI does not let the worker at {} go", job.own()))
    });
    job.leave();
    drop(leaving);
    backends.iter().for_each(|backend| backend.shut_down());
    Ok(ExitCode::SUCCESS)
}
