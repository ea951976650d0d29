//! Finds the library where it is installed, or unpacks the one that the command carries.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

static LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libomptarget.so"));
pub const NAME: &str = "libomptarget.so";
/// Its folder under a prefix. LLVM's library has the same names, so the loader must not search there by itself.
pub const INSTALLED: &str = "lib/outboard";
/// A file that says which build the folder holds.
const STAMP: &str = "build";
const BUILD: &str = concat!(env!("CARGO_PKG_VERSION"), "-", env!("LIBRARY_HASH"));
const ADVICE: &str = "set XDG_CACHE_HOME to a folder that you can write to";

/// The names by which programs from clang 19 to 23 ask for it.
fn versioned_names() -> impl Iterator<Item = String> {
    (19..=23).map(|version| format!("{NAME}.{version}.1"))
}

/// The user's own folder. Each build has one, so that running programs keep the library that they loaded.
pub fn cache() -> Result<PathBuf> {
    let cache = dirs::cache_dir().with_context(|| format!("there is no cache folder; {ADVICE}"))?;
    Ok(cache.join("outboard").join(BUILD))
}

/// The folder that was installed with this very command, or else the cache.
pub fn unpacked() -> Result<PathBuf> {
    let installed = std::env::current_exe()?.ancestors().nth(2).map(|prefix| prefix.join(INSTALLED));
    if let Some(folder) = installed.filter(|folder| is_whole(folder)) {
        return Ok(folder);
    }
    let folder = cache()?;
    if !is_whole(&folder) {
        unpack(&folder)
            .with_context(|| format!("cannot unpack the library into {}; {ADVICE}", folder.display()))?;
    }
    Ok(folder)
}

/// Were a name missing, the program would quietly load LLVM's runtime.
fn is_whole(folder: &Path) -> bool {
    fs::read_to_string(folder.join(STAMP)).is_ok_and(|build| build == BUILD)
        && versioned_names()
            .all(|name| fs::metadata(folder.join(name)).is_ok_and(|file| file.len() == LIBRARY.len() as u64))
}

/// Each name appears whole or not at all, so many ranks can do this at once.
pub fn unpack(folder: &Path) -> std::io::Result<()> {
    fs::create_dir_all(folder)?;
    let staging = tempfile::tempdir_in(folder)?;
    fs::write(staging.path().join(NAME), LIBRARY)?;
    fs::set_permissions(staging.path().join(NAME), fs::Permissions::from_mode(0o755))?;
    fs::write(staging.path().join(STAMP), BUILD)?;
    versioned_names().try_for_each(|name| symlink(NAME, staging.path().join(name)))?;
    [NAME.into()]
        .into_iter()
        .chain(versioned_names())
        .chain([STAMP.into()])
        .try_for_each(|name| fs::rename(staging.path().join(&name), folder.join(&name)))
}
