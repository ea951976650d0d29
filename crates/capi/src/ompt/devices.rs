//! A device's life as a tool sees it: initialise, load, unload and finalise.

use std::ffi::{CString, c_char, c_int};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, Once, OnceLock};

use outboard_device::Module;
use outboard_runtime::event::Image;
use outboard_runtime::{Context, Runtime};

use super::abi::*;
use super::buffers::Trace;
use super::{Tool, dispatch, entry_points, unique_id};
use crate::runtime;

const NO_OFFSET: i64 = -1;
const NO_ADDRESS: usize = usize::MAX;

/// What an `ompt_device_t *` points at.
pub struct Device {
    pub context: &'static Context,
    pub trace: Trace,
    description: CString,
    announced: Once,
    /// Each with its id, and its file's name, which the tool may keep until it is unloaded.
    modules: Mutex<Vec<(Module, Id, CString)>>,
}

pub struct Devices {
    slots: [OnceLock<Box<Device>>; Runtime::MAX_DEVICES],
    are_finalized: AtomicBool,
}

impl Default for Devices {
    fn default() -> Self {
        Self { slots: [const { OnceLock::new() }; Runtime::MAX_DEVICES], are_finalized: false.into() }
    }
}

impl Devices {
    /// Tells the tool of a device just before its first use, so that it sets up none that stays idle.
    pub fn ready(&self, tool: &Tool, number: usize) -> &Device {
        let device = &**self.slots[number].get_or_init(|| {
            let context = runtime().started().nth(number).expect("it has an event");
            let description =
                CString::new(format!("{} {}", context.info().name, context.info().architecture));
            let (trace, modules) = (Trace::new(number as c_int), Mutex::default());
            let description = description.unwrap_or_default();
            Box::new(Device { context, trace, description, announced: Once::new(), modules })
        });
        device.announced.call_once(|| {
            dispatch!(tool, DEVICE_INITIALIZE, (
                number as c_int => c_int,
                device.description.as_ptr() => *const c_char,
                device => *const Device,
                entry_points::lookup => Lookup,
                entry_points::DOCUMENTATION.as_ptr() => *const c_char
            ));
        });
        device
    }

    pub fn finalize(&self, tool: &Tool) {
        if self.are_finalized.swap(true, Ordering::Relaxed) || !tool.is_active() {
            return;
        }
        for device in self.slots.iter().filter_map(OnceLock::get) {
            device.trace.flush();
            device.unloading(tool, None);
            dispatch!(tool, DEVICE_FINALIZE, (device.number() => c_int));
        }
    }
}

impl Device {
    pub fn number(&self) -> c_int {
        self.context.number() as c_int
    }

    pub fn loaded(&self, tool: &Tool, image: &Image) {
        let (id, path) = (unique_id(), CString::new(image.path).unwrap_or_default());
        dispatch!(tool, DEVICE_LOAD, (
            self.number() => c_int,
            path.as_ptr() => *const c_char,
            NO_OFFSET => i64,
            NO_ADDRESS => usize,
            image.bytes.len() => usize,
            image.bytes.as_ptr() => *const u8,
            NO_ADDRESS => usize,
            id => Id
        ));
        self.modules.lock().unwrap().push((image.module, id, path));
    }

    /// One module, or with `None` all of them.
    pub fn unloading(&self, tool: &Tool, module: Option<Module>) {
        let goes = |(loaded, ..): &mut (Module, Id, CString)| module.is_none_or(|module| module == *loaded);
        let gone: Vec<_> = self.modules.lock().unwrap().extract_if(.., goes).collect();
        for (_, id, _) in gone.iter().rev() {
            dispatch!(tool, DEVICE_UNLOAD, (self.number() => c_int, *id => Id));
        }
    }
}
