//! The calls that each executable and shared library makes as it is loaded and unloaded.

use std::ffi::CStr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use outboard_runtime::report::Origin;
use outboard_runtime::{Entry, Error, HostModule, Library, Result, SourceText, entries, is_observed};

use crate::failure::fatal;
use crate::{array, host_module, libomp, ompt, runtime};

static REGISTERED: AtomicUsize = AtomicUsize::new(0);

#[repr(C)]
struct Span {
    start: *const u8,
    end: *const u8,
}

#[repr(C)]
struct Image {
    bytes: Span,
    entries: Span,
}

#[repr(C)]
pub struct Descriptor {
    image_count: i32,
    images: *const Image,
    entries: Span,
}

impl Span {
    /// # Safety
    /// A span that does not run backwards is readable.
    unsafe fn bytes(&self) -> Option<&'static [u8]> {
        let length = (self.end as usize).checked_sub(self.start as usize)?;
        // SAFETY: passed on from the caller.
        Some(unsafe { array(self.start, length) })
    }
}

/// # Safety
/// As for [`__tgt_register_lib`].
unsafe fn read(descriptor: &Descriptor, module: HostModule) -> Result<Library> {
    let damaged = |cause: &str| Error::BadImage { library: module.path.clone(), cause: cause.into() };
    // SAFETY: the descriptor's pointers are valid, and its entries' names are C strings.
    let (images, entries) = unsafe {
        let count =
            usize::try_from(descriptor.image_count).map_err(|_| damaged("its descriptor is damaged"))?;
        let images =
            array(descriptor.images, count).iter().map(|image| image.bytes.bytes().unwrap_or_default());
        let table = descriptor.entries.bytes().and_then(entries::parse);
        let entries =
            table.ok_or_else(|| damaged("its table of entries is damaged"))?.into_iter().map(|raw| Entry {
                kind: raw.kind,
                address: raw.address,
                size: raw.size,
                name: CStr::from_ptr(raw.name as _).into(),
                source: SourceText::new(raw.name as _),
            });
        (images.collect(), entries.collect())
    };
    Ok(Library::new(std::ptr::from_ref(descriptor) as usize, module, images, entries))
}

/// # Safety
/// The descriptor, and all that it points at, lives until it is unregistered.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_register_lib(descriptor: &Descriptor) {
    // Found now, while the module that brought libomp in is certain to be loaded.
    libomp();
    let module = host_module::containing(std::ptr::from_ref(descriptor) as usize);
    // SAFETY: passed on from the caller.
    let registered = unsafe { read(descriptor, module) }.and_then(|library| runtime().register(library));
    registered.unwrap_or_else(|error| fatal(Origin::Routine("loading the program"), None, &error));
    REGISTERED.fetch_add(1, Relaxed);
    ompt::connect();
}

/// At exit everything stays: destructors may offload yet, and other threads may be in kernels.
#[unsafe(no_mangle)]
pub extern "C" fn __tgt_unregister_lib(descriptor: *const Descriptor) {
    let unregistered = runtime().unregister(descriptor as usize, host_module::is_exiting);
    unregistered.unwrap_or_else(|error| fatal(Origin::Routine("closing a library"), None, &error));
    if REGISTERED.fetch_sub(1, Relaxed) == 1 && is_observed() && host_module::is_exiting() {
        ompt::disconnect();
    }
}
