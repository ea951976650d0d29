//! Finds the library where it is installed, or unpacks the one that the command carries.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use outboard_runtime::report;

static LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libomptarget.so"));
pub const NAME: &str = "libomptarget.so";
/// Its folder under a prefix. LLVM's library has the same names, so the loader must not search there by itself.
pub const INSTALLED: &str = "lib/outboard";
const CACHED: &str = "lib";
/// A file that says which build the folder holds.
const STAMP: &str = "build";
const BUILD: &str = concat!(env!("CARGO_PKG_VERSION"), "-", env!("LIBRARY_HASH"));
const NO_CACHE: &str =
    "neither the cache nor a temporary folder can be written; set XDG_CACHE_HOME to a folder that can";

/// The names by which programs from clang 19 to 23 ask for it.
fn versioned_names() -> impl Iterator<Item = String> {
    (19..=23).map(|version| format!("{NAME}.{version}.1"))
}

/// The loader splits its search path at two of these, and expands what follows the third.
fn is_searchable(folder: &Path) -> bool {
    !folder.as_os_str().as_encoded_bytes().iter().any(|byte| b":;$".contains(byte))
}

/// Each build has its own folder, so that running programs keep the library that they loaded.
fn usual_cache() -> Option<PathBuf> {
    Some(dirs::cache_dir()?.join("outboard").join(BUILD)).filter(|folder| is_searchable(folder))
}

/// A compute node's home is often read-only, and a container may have none.
fn spare_cache() -> Result<PathBuf> {
    Ok(outboard_toolchain::private_folder().context(NO_CACHE)?.join(BUILD))
}

/// A folder that can be written.
pub fn cache() -> Result<PathBuf> {
    let is_writable =
        |folder: &PathBuf| fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder)).is_ok();
    usual_cache().filter(is_writable).map_or_else(spare_cache, Ok)
}

/// The folder that was installed with this very command, or else one in the user's cache.
fn lasting() -> Option<PathBuf> {
    let installed =
        std::env::current_exe().ok().and_then(|command| Some(command.ancestors().nth(2)?.join(INSTALLED)));
    (installed.filter(|folder| is_searchable(folder) && is_whole(folder)))
        .or_else(|| Some(usual_cache()?.join(CACHED)).filter(|folder| unpack(folder).is_ok()))
}

fn temporary() -> Result<PathBuf> {
    let folder = spare_cache()?.join(CACHED);
    unpack(&folder).with_context(|| folder.display().to_string()).context(NO_CACHE).map(|()| folder)
}

/// The library's folder, for a program that starts now.
pub fn unpacked() -> Result<PathBuf> {
    lasting().map_or_else(temporary, Ok)
}

/// The library's folder, for a program that is to find it by itself later.
pub fn for_linking() -> Result<PathBuf> {
    let warn = |folder: &PathBuf| {
        report::warn(format_args!(
            "the cache cannot be used, so the runtime is in {}, which may not last\n\
             Set XDG_CACHE_HOME to a folder that you can write to, or use 'outboard install'.",
            folder.display()
        ))
    };
    lasting().map_or_else(|| temporary().inspect(warn), Ok)
}

/// Were a name missing, the program would quietly load LLVM's runtime.
fn is_whole(folder: &Path) -> bool {
    fs::read_to_string(folder.join(STAMP)).is_ok_and(|build| build == BUILD)
        && versioned_names()
            .all(|name| fs::metadata(folder.join(name)).is_ok_and(|file| file.len() == LIBRARY.len() as u64))
}

/// Many ranks can do this at once, and the first wins: over NFS, replacing a library kills those who run it.
pub fn unpack(folder: &Path) -> io::Result<()> {
    if is_whole(folder) {
        return Ok(());
    }
    let parent = folder.parent().expect("it is in a prefix or a cache");
    fs::create_dir_all(parent)?;
    let draft = tempfile::Builder::new().permissions(Permissions::from_mode(0o755)).tempdir_in(parent)?;
    fs::write(draft.path().join(NAME), LIBRARY)?;
    fs::set_permissions(draft.path().join(NAME), Permissions::from_mode(0o755))?;
    fs::write(draft.path().join(STAMP), BUILD)?;
    versioned_names().try_for_each(|name| symlink(NAME, draft.path().join(name)))?;
    if fs::rename(&draft, folder).is_ok() || is_whole(folder) {
        return Ok(());
    }
    // It is damaged, or of another build.
    let mut names = [NAME.into()].into_iter().chain(versioned_names()).chain([STAMP.into()]);
    names.try_for_each(|name| fs::rename(draft.path().join(&name), folder.join(&name)))
}
