//! `outboard serve`.

mod faults;
mod hosted;

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use outboard_device::Device;
use outboard_mpi::Role;
use outboard_runtime::{Settings, backends};

use crate::{remote, run};

/// MPI's farewell can wait for ever for a reply that the program no longer takes.
const SECONDS_TO_LEAVE: u32 = 20;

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
        outboard_worker::serve_promptly(job.to_program(), devices, Box::new(move |_| Ok(reasons.clone().into())))
    };
    faults::expect_exit();
    served.with_context(|| job.own().to_string())?;
    // SAFETY: it has no preconditions.
    unsafe { libc::alarm(SECONDS_TO_LEAVE) };
    job.leave();
    // SAFETY: as above.
    unsafe { libc::alarm(0) };
    backends.iter().for_each(|backend| backend.shut_down());
    Ok(ExitCode::SUCCESS)
}
