//! The private folder in which the command, the program and its workers meet.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use outboard_shadow::watch::{self, Hooks, Watch};

/// The setting that turns the checker on. Its value is the folder.
pub const SETTING: &str = "OUTBOARD_CHECK";
const JOURNAL: &str = "findings";

#[derive(Clone)]
pub struct Folder(pub PathBuf);

/// What a worker leaves for its program.
#[derive(Clone, Copy, Debug)]
pub enum WorkerFile {
    Output,
    Errors,
    /// The faults that it had not told of when one ended it.
    LastFaults,
    /// The bytes of its wait status, which the command writes before the program sees the socket close.
    Status,
}

impl Folder {
    pub fn watch_library(&self) -> PathBuf {
        self.0.join("liboutboard_watch.so")
    }

    /// Calls `with` on the command's socket, by a path that is short enough for one.
    pub fn socket<T>(&self, with: impl FnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
        let folder = File::open(&self.0)?;
        with(format!("/proc/self/fd/{}/socket", folder.as_raw_fd()).into())
    }

    pub fn worker_file(&self, program: u32, device: usize, file: WorkerFile) -> PathBuf {
        self.0.join(format!("{program}-{device}.{file:?}"))
    }

    pub(crate) fn new_journal(&self) -> PathBuf {
        self.0.join(format!("{:020}-{}.{JOURNAL}", outboard_runtime::now(), std::process::id()))
    }

    /// Oldest first.
    pub fn journals(&self) -> io::Result<Vec<PathBuf>> {
        let mut paths =
            std::fs::read_dir(&self.0)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        paths.retain(|path| path.extension() == Some(OsStr::new(JOURNAL)));
        paths.sort();
        Ok(paths)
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
