//! Loads each library's image on a device, and ties its variables and functions to the host's.

use std::ffi::{CStr, CString};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use foldhash::HashMap;
use outboard_device::image::Target;
use outboard_device::{
    Batch, DeviceAddress, ENVIRONMENT_SYMBOL, KernelInfo, Load, MemoryKind, Module, Phase, Route,
};
use outboard_devlib::services::{self, HEAP_MARK};

use crate::context::Context;
use crate::error::{Error, Result};
use crate::event::{Global, Image, Mapping};
use crate::geometry::KernelEnvironment;
use crate::heap::HeapView;
use crate::library::{Entry, EntryKind, Library};
use crate::mail::Mail;
use crate::mapping::Lifetime;
use crate::report;
use crate::runtime::Runtime;

const WORD: usize = size_of::<u64>();

/// A kernel that is ready to launch.
pub(crate) struct LoadedKernel {
    pub info: KernelInfo,
    pub environment: KernelEnvironment,
    pub name: Arc<CStr>,
    pub mail: Option<Arc<Mail>>,
}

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
    /// It stays until the last image goes. The flag says whether its statistics are printed then.
    heap: Option<(HeapView, bool)>,
}

impl Modules {
    fn report_heap(&self, context: &Context) -> Result<()> {
        self.heap
            .iter()
            .filter(|(_, is_counted)| *is_counted)
            .try_for_each(|(heap, _)| heap.print_statistics(context))
    }
}

pub(crate) fn holds(image: &[u8], mark: &[u8]) -> bool {
    // SAFETY: both have those lengths.
    !unsafe { libc::memmem(image.as_ptr().cast(), image.len(), mark.as_ptr().cast(), mark.len()) }.is_null()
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
            let is_loaded = context.modules.lock().unwrap().images.contains_key(&library.key);
            if let Some(index) = library.image_for(&*context.device).filter(|_| !is_loaded) {
                self.load(context, &library, index).map_err(|error| match *error {
                    Error::Device(cause) => Box::new(Error::BadImage {
                        library: library.module.path.clone(),
                        cause: cause.to_string(),
                    }),
                    _ => error,
                })?;
            }
        }
        context.loaded_epoch.fetch_max(epoch, Ordering::Release);
        Ok(())
    }

    fn load(&self, context: &Context, library: &Library, image: usize) -> Result<()> {
        // A copy, since the library may be closed while the device loads it.
        let Some(bytes) = library.while_open(|images| images[image].to_vec()) else { return Ok(()) };
        let device = &context.device;
        let module = device.load(Load { key: library.key, bytes, device_number: context.number() as i32 })?;
        let address =
            |name: &CStr| device.variable(module, name).map(|found| found.map(|variable| variable.address));
        let named = library.entries.iter().filter(|entry| !matches!(entry.kind, EntryKind::Requires(_)));
        let variables: Vec<_> =
            named.map(|entry| Ok((entry, address(&entry.name)?))).collect::<Result<_>>()?;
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

    /// Gives an image with Outboard's device library what its marks ask for.
    fn serve(
        &self,
        context: &Context,
        modules: &mut Modules,
        image: &[u8],
        record: DeviceAddress,
    ) -> Result<Option<Arc<Mail>>> {
        if modules.heap.is_none() && holds(image, &HEAP_MARK) {
            modules.heap = Some((self.make_heap(context)?, self.keeps_heap_statistics()));
        }
        // A remote device's mailbox is its worker's.
        let wants_mail = Mail::is_wanted_by(image) && !context.info().is_remote();
        let mail = wants_mail.then(|| self.make_mailbox(context)).transpose()?;
        let services = services::Services {
            heap: modules.heap.as_ref().map_or(0, |(heap, _)| heap.whole.start),
            mailbox: mail.as_ref().map_or(0, |mail| mail.address),
            ..Default::default()
        };
        let mut batch = Batch::default();
        batch.copy(Route::HostToDevice, record, &raw const services as u64, size_of_val(&services));
        // SAFETY: the image's variable is such a record.
        unsafe { context.run(&mut batch)? };
        Ok(mail.map(Arc::new))
    }

    /// Enters an image's variables in the table, and tells it about its device.
    /// Gives the table of indirect calls, if there is one, and the new mappings.
    fn install(
        &self,
        context: &Context,
        library: &Library,
        variables: &[(&Entry, Option<DeviceAddress>)],
        environment: Option<DeviceAddress>,
    ) -> Result<(Option<DeviceAddress>, Vec<Global>)> {
        let mut batch = Batch::default();
        let mut addresses: Vec<DeviceAddress> =
            variables.iter().map(|(_, address)| address.unwrap_or(0)).collect();
        for ((entry, _), address) in
            variables.iter().zip(&mut addresses).filter(|(_, address)| **address != 0)
        {
            let variable = *address;
            if entry.kind != EntryKind::Variable {
                batch.copy(Route::DeviceToHost, std::ptr::from_mut(address) as u64, variable, WORD);
            } else if self.rules().unified_memory && entry.name.to_bytes().ends_with(b"_decl_tgt_ref_ptr") {
                batch.copy(Route::HostToDevice, variable, entry.address as u64, WORD);
            }
        }
        // SAFETY: these are the image's variables, `addresses`, and variables of the open library.
        unsafe { context.run(&mut batch)? };

        let mut indirect: Vec<[u64; 2]> = Vec::new();
        let (mut memory, mut bound) = (context.memory(), Vec::new());
        for ((entry, _), &address) in variables.iter().zip(&addresses) {
            if address == 0 {
                let (path, name) = (&library.module.path, entry.name.to_string_lossy());
                report::warn(format!(
                    "the image in {path} lacks the variable '{name}', so device {} has no copy of it",
                    context.number()
                ));
                continue;
            }
            // A function has no size; a pointer to it matches its first byte.
            let size = if entry.kind == EntryKind::Function { 1 } else { entry.size };
            if entry.kind != EntryKind::Variable {
                indirect.extend(
                    (0..size).step_by(WORD).map(|at| [(entry.address + at) as u64, address + at as u64]),
                );
            }
            // Several libraries can define one inline variable. The first one's copy is the mapped one.
            let host = entry.address..entry.address + size;
            if memory.table.bind(host.clone(), address, Lifetime::Image, entry.source).is_ok() {
                bound.push((entry.kind, Mapping::permanent(host, address, entry.source)));
            }
        }
        drop(memory);

        let Some(environment) = environment else { return Ok((None, bound)) };
        indirect.sort_unstable();
        let bytes = size_of_val(&*indirect);
        let table = (bytes > 0).then(|| self.allocate(context, MemoryKind::Device, bytes)).transpose()?;
        batch.copy(Route::HostToDevice, table.unwrap_or(0), indirect.as_ptr() as u64, bytes);
        let (debug_bits, shared_bytes) =
            (u64::from(self.settings.device_debug_bits), u64::from(self.settings.shared_bytes));
        let record = [
            (self.device_count.load(Ordering::Relaxed) as u64) << 32 | debug_bits,
            shared_bytes << 32 | context.number() as u64,
            context.gpu.map_or(0, |gpu| gpu.clock_hertz),
            table.unwrap_or(0),
            indirect.len() as u64,
            context.gpu.map_or(0, |gpu| gpu.resident_warps.into()),
        ];
        batch.copy(Route::HostToDevice, environment, record.as_ptr() as u64, size_of_val(&record));
        // SAFETY: `indirect` and `record` are alive, and the rest is the image's variable and the new table.
        unsafe { context.run(&mut batch)? };
        Ok((table, bound))
    }

    pub(crate) fn unload(&self, context: &Context, library: &Library) -> Result<()> {
        let module = context.modules.lock().unwrap().images.get(&library.key).map(|loaded| loaded.module);
        module.into_iter().for_each(|module| self.tell(|observer| observer.unloading(context, module)));
        context.unload(library)
    }

    /// Finds the kernel of a target region in the device's loaded images.
    #[cold]
    pub(crate) fn find_kernel(&self, context: &Context, token: usize) -> Result<Arc<LoadedKernel>> {
        let mut failure = Error::UnknownKernel;
        // An inline function's region has one token in every library that holds a copy.
        for library in self.libraries() {
            let Some(name) = library.kernels.get(&token) else { continue };
            let path = library.module.path.clone();
            let modules = context.modules.lock().unwrap();
            let Some(loaded) = modules.images.get(&library.key) else {
                failure = match library.targets.iter().find(|target| matches!(target, Target::Damaged { .. }))
                {
                    Some(damaged) => Error::BadImage { library: path, cause: format!("it is {damaged}") },
                    None => Error::NoImage { library: path, images: library.describe_images() },
                };
                continue;
            };
            if let Some(kernel) = loaded.kernels.get(&token) {
                return Ok(Arc::clone(kernel));
            }
            let (module, mail) = (loaded.module, loaded.mail.clone());
            drop(modules);
            let Some(info) = context.device.kernel(module, name)? else {
                failure = Error::MissingKernel { library: path, kernel: name.to_string_lossy().into_owned() };
                continue;
            };
            let kernel = Arc::new(LoadedKernel {
                info,
                environment: context.kernel_environment(module, name)?,
                name: Arc::clone(name),
                mail,
            });
            if let Some(loaded) = context.modules.lock().unwrap().images.get_mut(&library.key) {
                loaded.kernels.insert(token, Arc::clone(&kernel));
            }
            return Ok(kernel);
        }
        Err(Box::new(failure))
    }
}

impl Loaded {
    fn run_phase(&self, context: &Context, phase: Phase) -> Result<()> {
        let outcome = context.device.run_phase(self.module, phase);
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

    /// Reads what the compiler says of a GPU kernel. One of which it says nothing is bare.
    fn kernel_environment(&self, module: Module, kernel: &CStr) -> Result<KernelEnvironment> {
        let name =
            CString::new([kernel.to_bytes(), b"_kernel_environment"].concat()).expect("made of C strings");
        let Some(variable) = self.gpu.map(|_| self.device.variable(module, &name)).transpose()?.flatten()
        else {
            return Ok(KernelEnvironment::default());
        };
        let (mut record, mut batch) = (vec![0; variable.bytes], Batch::default());
        batch.copy(Route::DeviceToHost, record.as_mut_ptr() as u64, variable.address, record.len());
        // SAFETY: both sides have the variable's size.
        unsafe { self.run(&mut batch)? };
        let unknown = || {
            Error::misuse(format!(
                "{name:?} has a layout that is not known\nBuild the program with clang 19 to 23."
            ))
        };
        KernelEnvironment::parse(&record).ok_or_else(unknown)
    }

    /// Runs the destructors of the images that are still loaded at exit, last first. A kernel that is
    /// still running keeps its data as it is.
    pub(crate) fn finish(&self) -> Result<()> {
        let Ok(modules) = self.modules.try_lock() else { return Ok(()) };
        let mut loaded: Vec<_> = modules.images.iter().collect();
        loaded.sort_unstable_by_key(|&(&key, _)| std::cmp::Reverse(key));
        if self.memory().table.is_kernel_running() {
            return Ok(());
        }
        loaded.into_iter().try_for_each(|(_, loaded)| loaded.run_phase(self, Phase::Destructors))?;
        modules.report_heap(self)
    }

    /// Takes a library's image off this device, with every mapping of the library's memory.
    fn unload(&self, library: &Library) -> Result<()> {
        let mut modules = self.modules.lock().unwrap();
        let loaded = modules.images.remove(&library.key);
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
        if let Some(loaded) = loaded {
            loaded.run_phase(self, Phase::Destructors)?;
            // SAFETY: the library is being closed, or the device paused, so none of its kernels runs.
            unsafe { self.device.unload(loaded.module) };
            let owned = [loaded.indirect_table, loaded.mail.map(|mail| mail.address)];
            owned.into_iter().flatten().for_each(|address| _ = self.free(address));
        }
        let mut modules = self.modules.lock().unwrap();
        if modules.images.is_empty() {
            modules.report_heap(self)?;
            modules.heap.take().map(|(heap, _)| self.free(heap.whole.start));
        }
        Ok(())
    }
}
