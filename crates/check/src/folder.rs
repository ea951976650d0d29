//! The private folder in which the command, the program and its workers meet.

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use outboard_device::cpu::memory_file;
use outboard_shadow::watch::{self, Hooks, Watch};

use crate::process::own_path;

/// The setting that turns the checker on. Its value is the folder.
pub const SETTING: &str = "OUTBOARD_CHECK";

#[derive(Clone)]
pub struct Folder(pub PathBuf);

impl Folder {
    /// Puts the watch library and an empty journal there, for as long as the result is kept. Both stay in
    /// memory, since a temporary folder may fill up, or allow no programs.
    pub fn furnish(&self, watch_library: &[u8]) -> io::Result<impl Sized + use<>> {
        let link = |name: &CStr, path| {
            memory_file(name).and_then(|file| symlink(own_path(&file), path).map(|()| file))
        };
        let mut library = link(c"outboard-watch", self.watch_library())?;
        library.write_all(watch_library)?;
        Ok([library, link(c"outboard-findings", self.journal())?])
    }

    fn watch_library(&self) -> PathBuf {
        self.0.join("liboutboard_watch.so")
    }

    pub fn journal(&self) -> PathBuf {
        self.0.join("findings")
    }

    /// Calls `with` on the command's socket, by a path that is short enough for one.
    pub fn socket<T>(&self, with: impl FnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
        let folder = File::open(&self.0)?;
        with(format!("/proc/self/fd/{}/socket", folder.as_raw_fd()).into())
    }

    /// Makes room for the shadow bits, and starts the watch library. No thread is followed yet.
    pub(crate) fn start_watch(&self, hooks: &'static Hooks) -> Result<&'static Watch, String> {
        outboard_shadow::reserve().map_err(|cause| {
            format!("it cannot reserve addresses for its records: {cause}\nLift any 'ulimit -v', and build without sanitizers.")
        })?;
        let watch = open_watch(&self.watch_library()).map_err(|cause| cause.to_string())?;
        (watch.start)(hooks).then_some(watch).ok_or_else(|| "this system allows no generated code".into())
    }
}

fn open_watch(path: &Path) -> Result<&'static Watch, libloading::Error> {
    // SAFETY: the command has put its own watch library there, which stays loaded.
    unsafe {
        let library = Box::leak(Box::new(libloading::Library::new(path)?));
        Ok(&**library.get::<*const Watch>(watch::SYMBOL.to_bytes_with_nul())?)
    }
}
