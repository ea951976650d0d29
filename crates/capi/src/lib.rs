//! The shared library that programs load as `libomptarget`.
//!
//! An exported function turns what a compiler passes into the runtime's types, calls the runtime, and
//! turns the outcome into a C value. A panic aborts; it never unwinds into C.

mod allocators;
mod callers;
mod check;
mod constructs;
mod control;
mod ending;
mod failure;
mod heap;
mod host_module;
mod interop;
mod kernel_language;
mod maps;
mod memory;
mod ompt;
mod queries;
mod record;
mod regions;
mod registration;
mod remote;
mod streams;
mod tasks;
mod version;

use std::sync::OnceLock;

use outboard_device::Backend;
use outboard_libomp::Libomp;
use outboard_runtime::event::Observer;
use outboard_runtime::report::Origin;
use outboard_runtime::{Error, Policy, Runtime, Settings, backends};
use outboard_trace::Tracer;

static RUNTIME: OnceLock<Runtime> = OnceLock::new();

/// The dynamic loader runs this after the destructors of every module that depends on the library.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = {
    extern "C" fn finish() {
        RUNTIME.get().into_iter().for_each(Runtime::finish);
    }
    finish
};

#[inline]
fn runtime() -> &'static Runtime {
    RUNTIME.get_or_init(start)
}

/// What the runtime is made of. Each tool that the settings ask for changes it.
struct Setup {
    settings: Settings,
    backends: Vec<Box<dyn Backend>>,
    observers: Vec<&'static dyn Observer>,
}

#[cold]
fn start() -> Runtime {
    ending::explain_panics();
    outboard_device::exit::before_drivers(|| runtime().finish_gpus());
    let settings = Settings::from_environment();
    let mut setup = Setup { backends: backends(&settings), settings, observers: Vec::new() };
    if let Some(tracer) = Tracer::new(&setup.settings, host_module::find_file) {
        setup.observers.push(Box::leak(Box::new(tracer)));
    }
    remote::install(&mut setup);
    check::install(&mut setup);
    record::install(&mut setup);
    let runtime = Runtime::new(setup.settings, setup.backends, policy);
    setup.observers.into_iter().for_each(|observer| runtime.add_observer(observer));
    runtime
}

#[inline]
fn libomp() -> &'static Libomp {
    Libomp::find()
        .unwrap_or_else(|cause| failure::fatal(Origin::Routine("start"), None, &Error::Misuse(cause)))
}

fn policy() -> Policy {
    match (libomp().__kmpc_get_target_offload)() {
        0 => Policy::Disabled,
        2 => Policy::Mandatory,
        _ => Policy::Default,
    }
}

/// # Safety
/// Unless `count` is 0 or `first` is null, `first` points at that many values, which stay alive.
#[inline]
unsafe fn array<'a, T>(first: *const T, count: usize) -> &'a [T] {
    // SAFETY: passed on from the caller.
    if first.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(first, count) } }
}
