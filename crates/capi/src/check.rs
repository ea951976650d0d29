//! Puts the checker's devices in place of all others, under `outboard check`.

use outboard_check::folder::{Folder, SETTING};
use outboard_check::{Checker, Surroundings};
use outboard_device::cpu::CpuBackend;
use outboard_runtime::report::Origin;
use outboard_runtime::{Error, Runtime};

use crate::failure::fatal;
use crate::{RUNTIME, Setup, host_module};

pub fn install(Setup { settings, backends, observers, .. }: &mut Setup) {
    let Some(folder) = settings.text(SETTING).map(|folder| Folder(folder.into())) else { return };
    let surroundings = Surroundings {
        find_file: host_module::find_file,
        has_unified_memory: || RUNTIME.get().is_some_and(Runtime::has_unified_memory),
    };
    let checker = Checker::start(folder, surroundings)
        .unwrap_or_else(|cause| fatal(Origin::Routine("outboard check"), None, &Error::Misuse(cause)));
    // Each mapping gets a block of its own, between guards.
    (settings.largest_pooled_block, settings.pool_limit) = (0, Some(0));
    *backends = vec![checker.backend(CpuBackend::new(settings.cpu_devices, settings.cpu_thread_limit))];
    observers.push(checker);
}
