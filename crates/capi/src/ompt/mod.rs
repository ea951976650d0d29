//! The device side of OpenMP's tool interface. libomp starts the tool, and keeps its callbacks.

mod abi;
mod buffers;
mod devices;
mod entry_points;
mod regions;

use std::ffi::c_int;
use std::mem::transmute;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use outboard_device::Module;
use outboard_runtime::event::{Activity, Event, Image, Observer, Timing};
use outboard_runtime::{Clauses, Context};

use self::abi::*;
use self::devices::Devices;
use crate::{libomp, runtime};

static TOOL: OnceLock<Tool> = OnceLock::new();

struct Tool {
    get_callback: extern "C" fn(c_int, &mut usize) -> c_int,
    task_data: extern "C" fn() -> *mut Data,
    target_task_data: extern "C" fn() -> *mut Data,
    devices: Devices,
    is_over: AtomicBool,
}

/// Calls one of the tool's callbacks, and tells whether it has that one.
macro_rules! dispatch {
    ($tool:expr, $event:expr, ($($value:expr => $type:ty),*)) => {
        $tool.with_callback($event, |address| {
            // SAFETY: the types are those that `omp-tools.h` gives this event's callback.
            let callback = unsafe { std::mem::transmute::<usize, extern "C" fn($($type),*)>(address) };
            callback($($value),*)
        })
    };
}
use dispatch;

fn unique_id() -> Id {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

/// Has libomp start the program's tool, if there is one. A library must be registered first, since the
/// tool is told the host's device number.
pub fn connect() {
    static CONNECTION: Connection = Connection { initialize, finalize, data: 0 };
    static HAS_TRIED: AtomicBool = AtomicBool::new(false);
    if !HAS_TRIED.swap(true, Relaxed)
        && let Some(address) = libomp().address(c"ompt_libomp_connect")
    {
        // SAFETY: that is the function's signature. It only reads the record.
        unsafe { transmute::<usize, extern "C" fn(&'static Connection)>(address)(&CONNECTION) };
    }
}

pub fn is_attached() -> bool {
    TOOL.get().is_some_and(Tool::is_active)
}

/// Ends the devices for the tool. This must come before libomp's destructor, which ends the tool.
pub fn disconnect() {
    if let Some(tool) = TOOL.get() {
        tool.devices.finalize(tool);
        tool.is_over.store(true, Relaxed);
    }
}

/// # Safety
/// `lookup` is libomp's.
unsafe extern "C" fn initialize(lookup: Lookup, _: c_int, _: *mut Data) -> c_int {
    // SAFETY: libomp has these functions, with these signatures.
    let tool = unsafe {
        let found = [c"ompt_get_callback", c"ompt_get_task_data", c"ompt_get_target_task_data"]
            .map(|name| lookup(name.as_ptr()));
        if found.contains(&0) {
            return 0;
        }
        let [task_data, target_task_data] =
            [found[1], found[2]].map(|address| transmute::<usize, extern "C" fn() -> *mut Data>(address));
        let get_callback = transmute::<usize, extern "C" fn(c_int, &mut usize) -> c_int>(found[0]);
        Tool { get_callback, task_data, target_task_data, devices: Devices::default(), is_over: false.into() }
    };
    // A tool that watches only the host should not slow the devices.
    let mut events = TRACED.into_iter().flatten().chain(DEVICE_INITIALIZE..=DEVICE_UNLOAD);
    if events.any(|event| tool.callback(event).is_some()) {
        runtime().add_observer(TOOL.get_or_init(|| tool));
    }
    1
}

/// The tool has ended, perhaps early by `ompt_finalize_tool`, and its code may be gone.
extern "C" fn finalize(_: *mut Data) {
    TOOL.get().into_iter().for_each(|tool| tool.is_over.store(true, Relaxed));
}

impl Tool {
    /// Asked each time, since a tool may change its callbacks as it runs.
    fn callback(&self, event: c_int) -> Option<usize> {
        let mut address = 0;
        (self.is_active() && (self.get_callback)(event, &mut address) == 1).then_some(address)
    }

    fn with_callback(&self, event: c_int, call: impl FnOnce(usize)) -> bool {
        self.callback(event).map(call).is_some()
    }

    fn is_active(&self) -> bool {
        !self.is_over.load(Relaxed)
    }
}

impl Observer for Tool {
    fn begin(&self, activity: &Activity, _: &Clauses) {
        regions::begin(self, activity);
    }

    fn end(&self, activity: &Activity) {
        regions::end(self, activity);
    }

    fn before(&self, activity: &Activity, context: &Context, event: &Event) {
        regions::before(self, activity, context, event);
    }

    fn after(&self, activity: &Activity, context: &Context, event: &Event, timing: Timing) {
        regions::after(self, activity, context, event, timing);
    }

    fn wants_times(&self) -> bool {
        buffers::is_wanted()
    }

    fn loaded(&self, context: &Context, image: &Image) {
        self.devices.ready(self, context.number()).loaded(self, image);
    }

    fn unloading(&self, context: &Context, module: Module) {
        self.devices.ready(self, context.number()).unloading(self, Some(module));
    }

    fn finish(&self) {
        disconnect();
    }
}
