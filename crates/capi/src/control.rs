//! Calls that start, pause and inspect the runtime.

use std::ffi::c_int;

use outboard_runtime::report::{self, Origin};
use outboard_runtime::{Pause, SourceText, describe};

use crate::failure::{Routine, status};
use crate::{libomp, runtime};

/// libomp's number for `omp_pause_resource_all`.
const ALL_DEVICES: c_int = -11;

#[unsafe(no_mangle)]
pub extern "C" fn __tgt_rtl_init() {
    libomp();
    runtime();
}

/// Gives back idle memory. Mappings stay, since other parts of the program may still use them.
#[unsafe(no_mangle)]
pub extern "C" fn __tgt_rtl_deinit() {
    tgt_pause_resource(1, ALL_DEVICES);
}

#[unsafe(no_mangle)]
pub extern "C" fn __tgt_init_all_rtls() {
    runtime().start_all();
}

/// libomp calls this for `omp_pause_resource`.
#[unsafe(no_mangle)]
pub extern "C" fn tgt_pause_resource(kind: c_int, device: c_int) -> c_int {
    let kind = match kind {
        1 => Pause::Soft,
        2 => Pause::Hard,
        _ => return status(None),
    };
    if device == ALL_DEVICES {
        let paused = runtime().pause(kind, None);
        return status(
            paused
                .map_err(|error| report::error(Origin::Routine("omp_pause_resource_all"), None, &error))
                .ok(),
        );
    }
    status(Routine("omp_pause_resource").try_on(device, |place| {
        place.device().map_or(Ok(()), |context| runtime().pause(kind, Some(context)))
    }))
}

#[unsafe(no_mangle)]
pub extern "C" fn __tgt_set_info_flag(bits: u32) {
    runtime().set_info_bits(bits);
}

#[unsafe(no_mangle)]
pub extern "C" fn ompx_dump_mapping_tables() {
    runtime().device_count();
    runtime().print_tables(SourceText::default());
}

/// Gives 1 if it printed the device's description.
#[unsafe(no_mangle)]
pub extern "C" fn __tgt_print_device_info(device: c_int) -> c_int {
    let context = Routine("__tgt_print_device_info").try_on(device, |place| Ok(place.device())).flatten();
    let Some(text) = context.map(|context| describe::device(context.number(), context.info())) else {
        return 0;
    };
    // Through C's stream, to keep its place among the program's own output.
    // SAFETY: the format takes a length and that many bytes.
    unsafe { libc::printf(c"%.*s".as_ptr(), text.len() as c_int, text.as_ptr()) };
    1
}
