//! What a device that wraps another can learn from the runtime, at a moment of its choice.

use std::ffi::CStr;
use std::ops::{Deref, Range};
use std::sync::{Arc, OnceLock};

use outboard_device::{Device, DeviceAddress, Module};

use crate::context::Context;
use crate::library::EntryKind;
use crate::runtime::Runtime;
use crate::settings::Settings;

/// A device that can be wrapped while it is in use.
pub struct Slot {
    wrapper: OnceLock<&'static dyn Device>,
    device: Box<dyn Device>,
}

impl From<Box<dyn Device>> for Slot {
    fn from(device: Box<dyn Device>) -> Self {
        Self { wrapper: OnceLock::new(), device }
    }
}

impl Deref for Slot {
    type Target = dyn Device;

    #[inline]
    fn deref(&self) -> &Self::Target {
        self.wrapper.get().map_or(&*self.device, |wrapper| *wrapper)
    }
}

/// An image on a device.
pub struct LoadedImage {
    pub module: Module,
    pub bytes: Vec<u8>,
    pub kernels: Vec<Arc<CStr>>,
}

/// The device's copy of some mapped data.
pub struct MappedData {
    pub range: Range<DeviceAddress>,
    /// What pointers to it hold, which for an array section may lie outside it.
    pub base: DeviceAddress,
    pub name: Option<String>,
}

impl Context {
    /// Puts a wrapper in front of the device, unless one is there already.
    pub fn wrap(&'static self, wrapper: impl FnOnce(&'static dyn Device) -> &'static dyn Device) {
        self.device.wrapper.get_or_init(|| wrapper(&*self.device.device));
    }

    /// The device address of each attached pointer that is not aligned.
    pub fn unaligned_pointers(&self) -> Vec<DeviceAddress> {
        self.memory().table.unaligned_pointers()
    }
}

impl Runtime {
    pub fn loaded_images(&self, context: &Context) -> Vec<LoadedImage> {
        let loaded = self.libraries().into_iter().filter_map(|library| {
            let (module, index) = (context.module(library.key)?, library.image_for(&*context.device)?);
            let bytes = library.while_open(|images| images[index].to_vec())?;
            Some(LoadedImage { module, bytes, kernels: library.kernels.values().cloned().collect() })
        });
        loaded.collect()
    }

    /// Whether a kernel is a target region of the program's, and none that only the runtime launches.
    pub fn is_region(&self, kernel: &CStr) -> bool {
        self.libraries().iter().any(|library| library.kernels.values().any(|name| **name == *kernel))
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn mapped_data(&self, context: &Context) -> Vec<MappedData> {
        let libraries = self.libraries();
        let entries = libraries.iter().flat_map(|library| &library.entries);
        let code: foldhash::HashSet<usize> =
            entries.filter(|entry| entry.kind != EntryKind::Variable).map(|entry| entry.address).collect();
        // An entry that another thread is making has the host's address until it gets memory.
        let data = context.mappings().into_iter().filter(|mapping| {
            mapping.device != mapping.host.start as u64 && !code.contains(&mapping.host.start)
        });
        data.map(|mapping| MappedData {
            range: mapping.device..mapping.translate(mapping.host.end),
            base: mapping.translate(mapping.base),
            name: mapping.name.name(),
        })
        .collect()
    }
}
