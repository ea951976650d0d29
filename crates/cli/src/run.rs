//! `outboard run`.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::{env, io};

use anyhow::{Context, Result};

use crate::libdir;

/// The program takes this process's place, so signals and the exit status are its own.
pub fn replace_process(program: &OsStr, arguments: &[OsString]) -> Result<ExitCode> {
    let folder = libdir::unpacked()?;
    let inherited = env::var_os("LD_LIBRARY_PATH").filter(|path| !path.is_empty());
    let search_path =
        env::join_paths([folder.clone()].into_iter().chain(inherited.iter().flat_map(env::split_paths)))
            .with_context(|| {
                format!(
                    "{} cannot be on the library path; set XDG_CACHE_HOME to another folder",
                    folder.display()
                )
            })?;
    let error = Command::new(program).args(arguments).env("LD_LIBRARY_PATH", search_path).exec();
    eprintln!("outboard: error: cannot run {}: {error}", program.display());
    // The statuses that a shell gives.
    Ok(ExitCode::from(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }))
}
