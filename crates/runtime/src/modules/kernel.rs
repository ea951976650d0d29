//! Finds a target region's kernel.

use std::ffi::{CStr, CString};
use std::sync::Arc;

use outboard_device::image::Target;
use outboard_device::{Batch, KernelInfo, Module, Route};

use crate::context::Context;
use crate::error::{Error, Result};
use crate::geometry::KernelEnvironment;
use crate::library::Library;
use crate::mail::Mail;
use crate::runtime::Runtime;
use crate::source::SourceText;

/// A kernel that is ready to launch.
pub(crate) struct LoadedKernel {
    pub info: KernelInfo,
    pub environment: KernelEnvironment,
    pub name: Arc<CStr>,
    pub mail: Option<Arc<Mail>>,
}

impl Runtime {
    /// The best text for the place of the target region with this token, if there is one.
    #[cold]
    pub fn region_source(&self, given: SourceText, token: usize) -> SourceText {
        // SAFETY: the library holds the name.
        let named = |library: &Arc<Library>| Some(unsafe { given.or_kernel(library.kernels.get(&token)?) });
        self.libraries().iter().find_map(named).unwrap_or(given)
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
            let Some(info) = context.with_room(|| context.device.kernel(module, name))? else {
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

impl Context {
    /// Reads what the compiler says of a GPU kernel. One of which it says nothing is bare.
    fn kernel_environment(&self, module: Module, kernel: &CStr) -> Result<KernelEnvironment> {
        let name =
            CString::new([kernel.to_bytes(), b"_kernel_environment"].concat()).expect("made of C strings");
        let Some(variable) =
            self.gpu.map(|_| self.with_room(|| self.device.variable(module, &name))).transpose()?.flatten()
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
}
