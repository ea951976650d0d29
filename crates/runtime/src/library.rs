//! One executable's or shared library's device code, as it was registered.

use std::ffi::CStr;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, RwLock};

use foldhash::HashMap;
use outboard_device::Device;
use outboard_device::image::{self, Target};

use crate::source::SourceText;

bitflags::bitflags! {
    /// The clauses of a `requires` directive, with the values that compilers give them.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Requires: u64 {
        const REVERSE_OFFLOAD = 0x2;
        const UNIFIED_ADDRESS = 0x4;
        const UNIFIED_SHARED_MEMORY = 0x8;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    /// The address is a token that launches pass.
    Kernel,
    /// A variable, or the pointer through which a `link` variable is reached.
    Variable,
    /// An `indirect` function. The named device variable holds its device address.
    Function,
    /// The named device variable holds the device's table's address.
    Vtable,
    Requires(Requires),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub kind: EntryKind,
    pub address: usize,
    pub size: usize,
    pub name: Arc<CStr>,
    /// The same name where the compiler put it.
    pub source: SourceText,
}

/// The executable or shared library that holds the images.
#[derive(Clone, Debug, Default)]
pub struct HostModule {
    pub path: String,
    pub memory: Range<usize>,
    pub is_executable: bool,
}

pub struct Library {
    /// Rises with each registration.
    pub(crate) key: u64,
    /// What the program passes to unregister it.
    pub(crate) handle: usize,
    pub(crate) module: HostModule,
    pub(crate) targets: Vec<Target>,
    pub(crate) kernels: HashMap<usize, Arc<CStr>>,
    /// All entries but kernels.
    pub(crate) entries: Vec<Entry>,
    /// `None` once the host module may be gone.
    images: RwLock<Option<Vec<&'static [u8]>>>,
}

impl Library {
    /// The images need only live until the library is unregistered.
    pub fn new(
        handle: usize,
        module: HostModule,
        images: Vec<&'static [u8]>,
        mut entries: Vec<Entry>,
    ) -> Self {
        static KEYS: AtomicU64 = AtomicU64::new(1);
        let kernels = entries.extract_if(.., |entry| entry.kind == EntryKind::Kernel);
        Self {
            key: KEYS.fetch_add(1, Ordering::Relaxed),
            handle,
            module,
            targets: images.iter().map(|image| Target::of(image)).collect(),
            kernels: kernels.map(|kernel| (kernel.address, kernel.name)).collect(),
            entries,
            images: RwLock::new(Some(images)),
        }
    }

    /// Runs `read` while the host module's memory is sure to stay, or not at all.
    pub(crate) fn while_open<T>(&self, read: impl FnOnce(&[&[u8]]) -> T) -> Option<T> {
        self.images.read().unwrap().as_deref().map(read)
    }

    pub(crate) fn close(&self) {
        *self.images.write().unwrap() = None;
    }

    /// The index of the image that suits the device best.
    pub fn image_for(&self, device: &dyn Device) -> Option<usize> {
        let ranked = self
            .targets
            .iter()
            .enumerate()
            .filter_map(|(index, target)| Some((device.suitability(target)?, index)));
        ranked.min_by_key(|&(rank, index)| (std::cmp::Reverse(rank), index)).map(|(_, index)| index)
    }

    pub(crate) fn describe_images(&self) -> String {
        match self.targets.is_empty() {
            true => "no image".into(),
            false => self.targets.iter().map(Target::to_string).collect::<Vec<_>>().join(" and "),
        }
    }

    pub(crate) fn requirements(&self) -> impl Iterator<Item = Requires> {
        self.entries.iter().filter_map(|entry| {
            if let EntryKind::Requires(clauses) = entry.kind { Some(clauses) } else { None }
        })
    }

    pub(crate) fn clang_version(&self) -> Option<u32> {
        self.while_open(|images| images.iter().filter_map(|bytes| image::clang_version(bytes)).max())?
    }
}
