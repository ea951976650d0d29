//! `outboard serve`.

mod faults;
mod hosted;

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result};
use outboard_device::Device;
use outboard_mpi::Role;
use outboard_runtime::{Settings, backends};

use crate::{remote, run};

/// MPI's farewell can wait for ever for a reply that the program no longer takes.
const TIME_TO_LEAVE: Duration = Duration::from_secs(20);

pub fn execute() -> Result<ExitCode> {
    if let Some(failure) = run::restart_on_outboard()? {
        return Ok(failure);
    }
    let mut settings = Settings::from_environment();
    if std::env::var_os("OUTBOARD_CPU_DEVICES").is_none_or(|count| count.is_empty()) {
        settings.cpu_devices = 1;
    }
    // Before MPI, which may bind this thread to one core.
    let backends = backends(&settings);
    let Some(job) = remote::join(Role::Worker, &settings)? else { return Ok(ExitCode::FAILURE) };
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
        outboard_worker::serve_promptly(
            job.to_program(),
            devices,
            Box::new(move |_| Ok(reasons.clone().into())),
        )
    };
    faults::expect_exit();
    served.with_context(|| job.own().to_string())?;
    let (leaving, left) = mpsc::channel::<()>();
    std::thread::spawn(move || {
        if left.recv_timeout(TIME_TO_LEAVE) == Err(RecvTimeoutError::Timeout) {
            eprintln!(
                "outboard: error: the program has ended, but MPI does not let the worker at {} go",
                job.own()
            );
            // SAFETY: it has no preconditions.
            unsafe { libc::_exit(libc::EXIT_FAILURE) };
        }
    });
    job.leave();
    drop(leaving);
    backends.iter().for_each(|backend| backend.shut_down());
    Ok(ExitCode::SUCCESS)
}
