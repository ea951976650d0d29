//! Loads CPU images through the dynamic loader, from files that exist only in memory.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use outboard_libomp::Libomp;

use super::guest::{self, Environment};
use super::rebind;
use crate::{ENVIRONMENT_SYMBOL, Load, Module};

/// Where this process's open files have names. A debugger would read `/proc/self` as its own.
pub fn descriptor_folder() -> io::Result<String> {
    std::fs::read_link("/proc/self").map(|process| format!("/proc/{}/fd", process.display()))
}

/// A new file that exists only in memory.
pub fn memory_file(name: &CStr) -> io::Result<File> {
    // SAFETY: the name is a C string, and the new descriptor has no other owner.
    unsafe {
        match libc::memfd_create(name.as_ptr(), libc::MFD_CLOEXEC) {
            -1 => Err(io::Error::last_os_error()),
            descriptor => Ok(File::from_raw_fd(descriptor)),
        }
    }
}

/// An image as a file. All loads of one key share it, so the dynamic loader makes one copy.
struct ImageFile {
    path: String,
    environment: Environment,
    /// Stays open for debuggers and profilers.
    _file: File,
}

struct Loaded {
    library: Library,
    file: Arc<ImageFile>,
}

/// No lock is held while the dynamic loader runs: a library's constructor may be waiting for it.
pub struct Loader {
    device: usize,
    files: Mutex<BTreeMap<u64, Weak<ImageFile>>>,
    modules: Mutex<BTreeMap<u64, Arc<Loaded>>>,
}

static SERIAL: AtomicU64 = AtomicU64::new(1);

impl Loader {
    pub fn new(device: usize) -> Self {
        Self { device, files: Mutex::default(), modules: Mutex::default() }
    }

    pub fn load(&self, mut image: Load) -> Result<Module, String> {
        let serial = SERIAL.fetch_add(1, Ordering::Relaxed);
        let libomp = Libomp::find()?;
        rebind::imports(&mut image.bytes, |name| guest::replacement(libomp, self.device, name))
            .map_err(|cause| format!("the image is damaged ({cause})"))?;
        let file =
            self.file(&image, serial).map_err(|cause| format!("cannot put the image in memory: {cause}"))?;
        drop(image);
        // SAFETY: running the image's constructors is what the program asks for.
        let library = unsafe { Library::open(Some(&file.path), RTLD_NOW | RTLD_LOCAL) }
            .map_err(|cause| cause.to_string().replace(&file.path, "the image"))?;
        self.modules.lock().unwrap().insert(serial, Arc::new(Loaded { library, file }));
        Ok(Module(serial))
    }

    fn file(&self, image: &Load, serial: u64) -> io::Result<Arc<ImageFile>> {
        let mut files = self.files.lock().unwrap();
        files.retain(|_, file| file.strong_count() > 0);
        if let Some(file) = files.get(&image.key).and_then(Weak::upgrade) {
            return Ok(file);
        }
        let mut file = memory_file(c"outboard-image")?;
        file.write_all(&image.bytes)?;
        // The dynamic loader knows a library by its path, and may keep one after its descriptor's
        // number is reused. Spelling the serial number in `/` and `/.` makes each path unique.
        let spelling: String = format!("{serial:b}").replace('0', "/").replace('1', "/.");
        let path = format!("{}{spelling}/{}", descriptor_folder()?, file.as_raw_fd());
        let environment = Environment::new(self.device, image.device_number);
        let file = Arc::new(ImageFile { path, environment, _file: file });
        files.insert(image.key, Arc::downgrade(&file));
        Ok(file)
    }

    pub fn unload(&self, module: Module) {
        let loaded = self.modules.lock().unwrap().remove(&module.0);
        drop(loaded);
    }

    pub fn symbol(&self, module: Module, name: &CStr) -> Option<u64> {
        let loaded = Arc::clone(self.modules.lock().unwrap().get(&module.0)?);
        if name == ENVIRONMENT_SYMBOL {
            return Some(loaded.file.environment.address());
        }
        // SAFETY: only the address is taken.
        let symbol = unsafe { loaded.library.get::<*const u8>(name.to_bytes_with_nul()) };
        symbol.ok().map(|symbol| symbol.into_raw() as u64)
    }
}
