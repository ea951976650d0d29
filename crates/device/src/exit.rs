//! A GPU's driver tears itself down in exit handlers, which it registers as it starts. That is at the first
//! use of a device, so the program's older handlers and destructors run without it.

use std::cell::Cell;
use std::sync::OnceLock;
use std::time::Duration;

use crate::DeviceError;

/// Long enough for the process to be gone.
const EXIT_TIME: Duration = Duration::from_secs(2);

static LAST_USE: OnceLock<fn()> = OnceLock::new();

thread_local! {
    static IS_EXITING: Cell<bool> = const { Cell::new(false) };
}

/// `work` runs at exit before each driver that has started shuts down.
pub fn before_drivers(work: fn()) {
    LAST_USE.get_or_init(|| work);
}

/// To be called once a driver has started. `shut_down` runs after its last use, and before its own handlers.
pub(crate) fn watch(shut_down: Option<extern "C" fn()>) {
    extern "C" fn use_last() {
        IS_EXITING.set(true);
        LAST_USE.get().into_iter().for_each(|work| work());
    }
    for handler in shut_down.into_iter().chain([use_last as _]) {
        // SAFETY: the code is never unloaded.
        unsafe { libc::atexit(handler) };
    }
}

/// The error for work that comes after the driver's end.
#[cold]
pub(crate) fn too_late() -> DeviceError {
    // A thread that merely outlives `main` must not change how the process ends.
    if !IS_EXITING.get() {
        std::thread::sleep(EXIT_TIME);
    }
    DeviceError::Failed(
        "the process is exiting, and the GPU's driver has shut down\n\
         Do this from an 'atexit' handler or an object that is set up after a call of omp_get_num_devices()."
            .into(),
    )
}
