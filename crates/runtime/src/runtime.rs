//! The state of a process: its libraries and its devices.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use outboard_device::Backend;

use crate::context::Context;
use crate::devices::{Discovery, MAX_DEVICES};
use crate::error::{Error, Result};
use crate::event::Observer;
use crate::library::{Library, Requires};
use crate::mapping::Rules;
use crate::report::{self, Origin};
use crate::settings::Settings;

/// `OMP_TARGET_OFFLOAD`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    Disabled,
    Default,
    Mandatory,
}

#[derive(Default)]
pub(crate) struct Registry {
    /// In order of registration.
    pub libraries: Vec<Arc<Library>>,
    pub discovery: Discovery,
}

pub struct Runtime {
    pub(crate) settings: Settings,
    pub(crate) backends: Vec<Box<dyn Backend>>,
    /// Asks the host runtime, which may call back in.
    pub(crate) policy: fn() -> Policy,
    pub(crate) registry: Mutex<Registry>,
    /// Moves, under the registry's lock, whenever there may be more to start or load.
    pub(crate) epoch: AtomicU64,
    /// The epoch for which `devices` is complete.
    pub(crate) started_epoch: AtomicU64,
    /// Devices are only ever added, so a number never changes its meaning.
    pub(crate) devices: [OnceLock<Box<Context>>; MAX_DEVICES],
    pub(crate) device_count: AtomicUsize,
    pub(crate) info_bits: AtomicU32,
    pub(crate) observers: [OnceLock<&'static dyn Observer>; 8],
    unified_memory: AtomicBool,
}

impl Runtime {
    pub const MAX_DEVICES: usize = MAX_DEVICES;

    pub fn new(settings: Settings, backends: Vec<Box<dyn Backend>>, policy: fn() -> Policy) -> Self {
        let info_bits = settings.info;
        let runtime = Self {
            info_bits: AtomicU32::new(0),
            observers: Default::default(),
            settings,
            backends,
            policy,
            registry: Mutex::default(),
            epoch: AtomicU64::new(1),
            started_epoch: AtomicU64::new(0),
            devices: [const { OnceLock::new() }; MAX_DEVICES],
            device_count: AtomicUsize::new(0),
            unified_memory: AtomicBool::new(false),
        };
        runtime.set_info_bits(info_bits);
        runtime
    }

    #[inline]
    pub(crate) fn rules(&self) -> Rules {
        Rules {
            unified_memory: self.unified_memory.load(Ordering::Relaxed),
            always_attach: self.settings.always_attach,
        }
    }

    pub fn has_unified_memory(&self) -> bool {
        self.rules().unified_memory
    }

    /// Notes a library. No device is started, and no image is loaded, until one is needed.
    pub fn register(&self, library: Library) -> Result<()> {
        let mut registry = self.registry.lock().unwrap();
        let library = Arc::new(library);
        let stated = registry
            .libraries
            .iter()
            .chain([&library])
            .find_map(|first| Some((first, first.requirements().next()?)));
        if let Some((first, agreed)) = stated {
            if let Some(differing) =
                library.requirements().map(|own| own ^ agreed).find(|differing| !differing.is_empty())
            {
                let clause = differing
                    .iter_names()
                    .map(|(name, _)| name.to_ascii_lowercase())
                    .collect::<Vec<_>>()
                    .join(" ");
                let (first, second) = (first.module.path.clone(), library.module.path.clone());
                let files = if first == second {
                    format!("the source files of {first}")
                } else {
                    format!("{first} and {second}")
                };
                return Err(Box::new(Error::RequiresDiffer { clause, files }));
            }
            self.unified_memory.store(agreed.contains(Requires::UNIFIED_SHARED_MEMORY), Ordering::Relaxed);
        }
        registry.libraries.push(library);
        self.epoch.fetch_add(1, Ordering::Release);
        Ok(())
    }

    /// Unloads a library's images and forgets its variables, unless the whole process is ending.
    pub fn unregister(&self, handle: usize, is_exiting: impl Fn() -> bool) -> Result<()> {
        // A signal's handler may exit while its own thread holds the lock.
        if self.registry.try_lock().is_err() && is_exiting() {
            return Ok(());
        }
        let library =
            self.registry.lock().unwrap().libraries.iter().find(|library| library.handle == handle).cloned();
        let Some(library) = library else { return Ok(()) };
        if library.module.is_executable || is_exiting() {
            return Ok(());
        }
        self.registry.lock().unwrap().libraries.retain(|other| other.key != library.key);
        library.close();
        self.started().try_for_each(|context| self.unload(context, &library))
    }

    /// Runs what is left of the devices' destructors, when the program's own have run.
    pub fn finish(&self) {
        self.started().for_each(Self::finish_device);
        self.finish_observers();
        self.backends.iter().for_each(|backend| backend.shut_down());
    }

    /// Does that for GPUs, whose drivers shut down sooner.
    pub fn finish_gpus(&self) {
        self.started().filter(|context| context.is_local_gpu()).for_each(Self::finish_device);
    }

    fn finish_device(context: &Context) {
        if let Err(error) = context.finish() {
            report::error(Origin::Routine("at exit"), Some(context), &error);
        }
    }

    /// The version of clang that built the module which holds this address, if its images tell.
    pub fn clang_version_at(&self, address: usize) -> Option<u32> {
        self.libraries().iter().find(|library| library.module.memory.contains(&address))?.clang_version()
    }

    pub(crate) fn libraries(&self) -> Vec<Arc<Library>> {
        self.registry.lock().unwrap().libraries.clone()
    }
}
