//! Loads each library's image on a device, and unloads it.

mod install;
mod kernel;

use std::ffi::CStr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use foldhash::HashMap;
pub(crate) use install::holds;
pub(crate) use kernel::LoadedKernel;
use outboard_device::{DeviceAddress, ENVIRONMENT_SYMBOL, Load, MemoryKind, Module, Phase};
use outboard_devlib::services;

use crate::context::Context;
use crate::error::{Error, Result};
use crate::event::Image;
use crate::heap::HeapView;
use crate::library::{EntryKind, Library};
use crate::mail::Mail;
use crate::runtime::Runtime;

struct Loaded {
    module: Module,
    indirect_table: Option<DeviceAddress>,
    mail: Option<Arc<Mail>>,
    kernels: HashMap<usize, Arc<LoadedKernel>>,
}

/// The images on one device.
#[derive(Default)]
pub(crate) struct Modules {
    /// By their libraries' keys.
    images: HashMap<u64, Loaded>,
    /// Why a library's image did not load. It is not tried again, since some of its variables may be
    /// mapped and some of its constructors may have run.
    failures: HashMap<u64, Error>,
    /// It stays until the last image goes. The flag says whether its statistics are printed then.
    heap: Option<(HeapView, bool)>,
    has_finished: bool,
}

impl Modules {
    fn report_heap(&self, context: &Context) -> Result<()> {
        self.heap
            .iter()
            .filter(|(_, is_counted)| *is_counted)
            .try_for_each(|(heap, _)| heap.print_statistics(context))
    }
}

impl Runtime {
    /// Loads, in order, the images that the device does not have yet.
    #[inline]
    pub(crate) fn load_images(&self, context: &Context) -> Result<()> {
        let epoch = self.epoch.load(Ordering::Acquire);
        if context.loaded_epoch.load(Ordering::Acquire) == epoch {
            Ok(())
        } else {
            self.load_missing(context, epoch)
        }
    }

    #[cold]
    fn load_missing(&self, context: &Context, epoch: u64) -> Result<()> {
        for library in self.libraries() {
            let modules = context.modules.lock().unwrap();
            if let Some(failure) = modules.failures.get(&library.key) {
                return Err(Box::new(failure.clone()));
            }
            let is_loaded = modules.images.contains_key(&library.key);
            drop(modules);
            if let Some(index) = library.image_for(&*context.device).filter(|_| !is_loaded) {
                self.load(context, &library, index).map_err(|error| {
                    let failure = match *error {
                        Error::Device(cause) => {
                            Error::BadImage { library: library.module.path.clone(), cause: cause.to_string() }
                        }
                        other => other,
                    };
                    context.modules.lock().unwrap().failures.insert(library.key, failure.clone());
                    failure
                })?;
            }
        }
        context.loaded_epoch.fetch_max(epoch, Ordering::Release);
        Ok(())
    }

    fn load(&self, context: &Context, library: &Library, image: usize) -> Result<()> {
        let device = &context.device;
        let load = || {
            // A copy, since the library may be closed while the device loads it.
            let bytes = library.while_open(|images| images[image].to_vec());
            let device_number = context.number() as i32;
            bytes.map(|bytes| device.load(Load { key: library.key, bytes, device_number })).transpose()
        };
        let Some(module) = context.with_room(load)? else { return Ok(()) };
        let address = |name: &CStr| {
            context
                .with_room(|| device.variable(module, name))
                .map(|found| found.map(|variable| variable.address))
        };
        let named = library.entries.iter().filter(|entry| !matches!(entry.kind, EntryKind::Requires(_)));
        let names: Vec<&CStr> = named.clone().map(|entry| &*entry.name).collect();
        let found = context
            .with_room(|| device.variables(module, &names))?
            .into_iter()
            .map(|found| Some(found?.address));
        let variables: Vec<_> = named.zip(found).collect();
        let (environment, services) = (address(ENVIRONMENT_SYMBOL)?, address(services::SYMBOL)?);

        let mut modules = context.modules.lock().unwrap();
        let is_new = !modules.images.contains_key(&library.key);
        let install = |images: &[&[u8]]| {
            let mail = services
                .map(|record| self.serve(context, &mut modules, images[image], record))
                .transpose()?;
            let (indirect_table, variables) = self.install(context, library, &variables, environment)?;
            let kernels = library.kernels.values().map(|name| &**name).collect();
            let image =
                Image { module, path: &library.module.path, bytes: images[image], kernels, variables };
            self.dump_entries(context, &image);
            self.tell(|observer| observer.loaded(context, &image));
            Result::Ok(Loaded { module, indirect_table, mail: mail.flatten(), kernels: HashMap::default() })
        };
        match is_new.then(|| library.while_open(install)).flatten() {
            Some(loaded) => {
                let loaded = loaded?;
                loaded.run_phase(context, Phase::Constructors)?;
                modules.images.insert(library.key, loaded);
            }
            // Another thread was quicker to load the library, or to close it.
            None => {
                drop(modules);
                // SAFETY: nothing has seen this load.
                unsafe { device.unload(module) };
            }
        }
        Ok(())
    }

    pub(crate) fn unload(&self, context: &Context, library: &Library) -> Result<()> {
        let module = context.modules.lock().unwrap().images.get(&library.key).map(|loaded| loaded.module);
        module.into_iter().for_each(|module| self.tell(|observer| observer.unloading(context, module)));
        context.unload(library)
    }
}

impl Loaded {
    fn run_phase(&self, context: &Context, phase: Phase) -> Result<()> {
        let outcome = context.with_room(|| context.device.run_phase(self.module, phase));
        self.mail.iter().for_each(|mail| mail.deliver());
        Ok(outcome?)
    }
}

impl Context {
    /// The heap of the device's kernels, if they use one. An observer must not ask while an image loads.
    pub fn heap(&self) -> Option<HeapView> {
        self.modules.lock().unwrap().heap.as_ref().map(|(heap, _)| heap.clone())
    }

    /// The host memory through which kernels print, with the same restriction.
    pub fn mailboxes(&self) -> Vec<DeviceAddress> {
        self.modules
            .lock()
            .unwrap()
            .images
            .values()
            .filter_map(|loaded| Some(loaded.mail.as_ref()?.address))
            .collect()
    }

    pub(crate) fn module(&self, key: u64) -> Option<Module> {
        Some(self.modules.lock().unwrap().images.get(&key)?.module)
    }

    /// Runs the destructors of the images that are still loaded at exit, last first. A kernel that is
    /// still running keeps its data as it is.
    pub(crate) fn finish(&self) -> Result<()> {
        let Ok(mut modules) = self.modules.try_lock() else { return Ok(()) };
        if std::mem::replace(&mut modules.has_finished, true) || !self.is_surely_idle() {
            return Ok(());
        }
        let mut loaded: Vec<_> = modules.images.iter().collect();
        loaded.sort_unstable_by_key(|&(&key, _)| std::cmp::Reverse(key));
        let outcome = loaded.iter().try_for_each(|(_, loaded)| loaded.run_phase(self, Phase::Destructors));
        if self.is_local_gpu() {
            loaded.iter().flat_map(|(_, loaded)| &loaded.mail).for_each(|mail| mail.close());
        }
        outcome.and_then(|()| modules.report_heap(self))
    }

    /// Takes a library's image off this device, with every mapping of the library's memory.
    fn unload(&self, library: &Library) -> Result<()> {
        let mut modules = self.modules.lock().unwrap();
        let loaded = modules.images.remove(&library.key);
        modules.failures.remove(&library.key);
        self.unloads.fetch_add(1, Ordering::Release);
        let mut memory = self.memory();
        let (table, pool) = memory.table_and_pool();
        table.forget(library.module.memory.clone(), pool);
        // Another module's definition may have taken the place of one of the library's variables.
        for entry in library.entries.iter().filter(|entry| !library.module.memory.contains(&entry.address)) {
            table.unbind(entry.address, entry.source, pool);
        }
        table.forget_names(library.module.memory.clone());
        self.unlock(memory, MemoryKind::Device);
        drop(modules);
        let mut outcome = Ok(());
        if let Some(loaded) = loaded {
            outcome = loaded.run_phase(self, Phase::Destructors);
            // SAFETY: the library is being closed, or the device paused, so none of its kernels runs.
            unsafe { self.device.unload(loaded.module) };
            let owned = [loaded.indirect_table, loaded.mail.map(|mail| mail.address)];
            owned.into_iter().flatten().for_each(|address| _ = self.free(address));
        }
        let mut modules = self.modules.lock().unwrap();
        if modules.images.is_empty() {
            outcome = outcome.and_then(|()| modules.report_heap(self));
            modules.heap.take().map(|(heap, _)| self.free(heap.whole.start));
        }
        outcome
    }
}
