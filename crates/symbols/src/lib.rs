//! Finds the source line of an address in a program.

mod locals;
mod table;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use addr2line::Loader;
pub use locals::{Base, Local, locals};
pub use table::address;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    /// With the folder that it was compiled in.
    pub file: String,
    pub line: u32,
    pub function: Option<String>,
}

/// The file that holds an address of the program's code, and the address within that file.
pub type FindFile = fn(usize) -> Option<(PathBuf, u64)>;

fn map(path: &Path) -> Option<memmap2::Mmap> {
    // SAFETY: a file is not changed while a program runs its code.
    unsafe { memmap2::Mmap::map(&std::fs::File::open(path).ok()?) }.ok()
}

/// A process reads each file once.
fn with_file<T>(path: &Path, read: impl FnOnce(&Loader) -> Option<T>) -> Option<T> {
    static FILES: Mutex<BTreeMap<PathBuf, Option<Loader>>> = Mutex::new(BTreeMap::new());
    read(FILES.lock().ok()?.entry(path.into()).or_insert_with(|| Loader::new(path).ok()).as_ref()?)
}

/// `address` is the file's own: the one in memory, less the load bias. For a return address, pass
/// the byte before it. `None` if the file has no debug information there.
pub fn locate(path: &Path, address: u64) -> Option<Location> {
    locate_where(path, address, |_| true)
}

/// As `locate`. If that is not wanted, it goes on to the call of each function that was inlined there.
pub fn locate_where(path: &Path, address: u64, is_wanted: fn(&Location) -> bool) -> Option<Location> {
    with_file(path, |file| {
        let mut frames = file.find_frames(address).ok()?;
        let mut locations = std::iter::from_fn(|| frames.next().ok()?).filter_map(|frame| {
            let location = frame.location?;
            Some(Location {
                file: location.file?.into(),
                line: location.line?,
                function: frame.function.and_then(|name| Some(demangle(&name.raw_name().ok()?))),
            })
        });
        locations.find(is_wanted)
    })
}

/// The symbol at or before an address, which even a program without debug information has.
pub fn function(path: &Path, address: u64) -> Option<String> {
    with_file(path, |file| file.find_symbol(address).map(demangle))
}

/// A symbol of C++ or Fortran as the source spells it. Any other stays as it is.
pub fn demangle(symbol: &str) -> String {
    // flang puts a capital before the name of each enclosing scope, and before the name itself.
    match symbol
        .strip_prefix("_Q")
        .and_then(|scopes| scopes.rsplit(|letter: char| letter.is_ascii_uppercase()).next())
    {
        Some(name) if !name.is_empty() => name.into(),
        _ => addr2line::demangle_auto(symbol.into(), None).into_owned(),
    }
}

/// What to call a kernel: `__omp_offloading_fd00_1a2b_main_l12` is `main:12`.
pub fn kernel_title(symbol: &str) -> String {
    let parts = || {
        let (function, line) =
            symbol.strip_prefix("__omp_offloading_")?.splitn(3, '_').nth(2)?.rsplit_once("_l")?;
        let line: u32 = line.split('_').next()?.parse().ok()?;
        let function = demangle(function);
        Some(format!("{}:{line}", function.rsplit_once('(').map_or(&*function, |(name, _)| name)))
    };
    parts().unwrap_or_else(|| symbol.into())
}

#[test]
fn kernels_are_called_after_their_function() {
    for (name, title) in [
        ("main_l12", "main:12"),
        ("all_lines_l3_1", "all_lines:3"),
        ("_ZN9OMPStreamIdE5triadEv_l180", "OMPStream<double>::triad:180"),
        ("_QMoceanPstep_l7", "step:7"),
    ] {
        assert_eq!(kernel_title(&format!("__omp_offloading_fd00_1a2b_{name}")), title);
    }
    assert_eq!(kernel_title("saxpy"), "saxpy");
}
