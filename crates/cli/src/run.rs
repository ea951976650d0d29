//! `outboard run`.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::{env, io};

use anyhow::{Context, Result, ensure};
use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use object::{LittleEndian as LE, ReadCache, elf};

use crate::libdir;

const ADVICE: &str = "set XDG_CACHE_HOME to a folder with a plainer name";

/// Whether the program has an old-style `RPATH`. That is searched before `LD_LIBRARY_PATH`, and often
/// names LLVM's folder.
fn ignores_search_path(program: &OsStr) -> Option<bool> {
    let file = &ReadCache::new(std::fs::File::open(which::which(program).ok()?).ok()?);
    let segments = elf::FileHeader64::<LE>::parse(file).ok()?.program_headers(LE, file).ok()?;
    let tags = segments.iter().find_map(|segment| segment.dynamic(LE, file).ok()?)?;
    let has = |tag| tags.iter().any(|entry| entry.tag32(LE) == Some(tag));
    Some(has(elf::DT_RPATH) && !has(elf::DT_RUNPATH))
}

/// The program takes this process's place, so signals and the exit status are its own.
pub fn replace_process(program: &OsStr, arguments: &[OsString]) -> Result<ExitCode> {
    let folder = libdir::unpacked()?;
    let inherited = env::var_os("LD_LIBRARY_PATH").filter(|path| !path.is_empty());
    let search_path =
        env::join_paths([folder.clone()].into_iter().chain(inherited.iter().flat_map(env::split_paths)))
            .with_context(|| format!("{} cannot be on the library path; {ADVICE}", folder.display()))?;
    let mut command = Command::new(program);
    command.args(arguments).env("LD_LIBRARY_PATH", search_path);
    if ignores_search_path(program) == Some(true) {
        let mut preloaded = folder.join(libdir::NAME).into_os_string();
        ensure!(
            !preloaded.as_encoded_bytes().contains(&b' '),
            "{} cannot be preloaded; {ADVICE}",
            preloaded.display()
        );
        env::var_os("LD_PRELOAD").into_iter().for_each(|others| preloaded.extend([":".into(), others]));
        command.env("LD_PRELOAD", preloaded);
    }
    let error = command.exec();
    eprintln!("outboard: error: cannot run {}: {error}", program.display());
    // The statuses that a shell gives.
    Ok(ExitCode::from(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }))
}
