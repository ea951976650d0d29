//! Unpacks the library that the command carries into the user's cache.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

static LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libomptarget.so"));
pub const NAME: &str = "libomptarget.so";

/// The names by which programs from clang 19 to 23 ask for it.
fn versioned_names() -> impl Iterator<Item = String> {
    (19..=23).map(|version| format!("{NAME}.{version}.1"))
}

/// Each build has a folder of its own, so that running programs keep the library that they loaded.
pub fn unpacked() -> Result<PathBuf> {
    let advice = "set XDG_CACHE_HOME to a folder that you can write to";
    let cache = dirs::cache_dir().with_context(|| format!("there is no cache folder; {advice}"))?;
    let folder = cache.join(concat!("outboard/", env!("CARGO_PKG_VERSION"), "-", env!("LIBRARY_HASH")));
    if !is_whole(&folder) {
        unpack(&folder)
            .with_context(|| format!("cannot unpack the library into {}; {advice}", folder.display()))?;
    }
    Ok(folder)
}

/// Were a name missing, the program would quietly load LLVM's runtime.
fn is_whole(folder: &Path) -> bool {
    versioned_names()
        .all(|name| fs::metadata(folder.join(name)).is_ok_and(|file| file.len() == LIBRARY.len() as u64))
}

/// Each name appears whole or not at all, so many ranks can do this at once.
fn unpack(folder: &Path) -> std::io::Result<()> {
    fs::create_dir_all(folder)?;
    let staging = tempfile::tempdir_in(folder)?;
    fs::write(staging.path().join(NAME), LIBRARY)?;
    fs::set_permissions(staging.path().join(NAME), fs::Permissions::from_mode(0o755))?;
    versioned_names().try_for_each(|name| symlink(NAME, staging.path().join(name)))?;
    [NAME.into()]
        .into_iter()
        .chain(versioned_names())
        .try_for_each(|name| fs::rename(staging.path().join(&name), folder.join(&name)))
}
