//! The files of a command that reports on a program's run.

use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::{Builder, NamedTempFile, TempDir};

pub fn scratch_folder(prefix: &str) -> Result<TempDir> {
    let folder = Builder::new().prefix(prefix).tempdir();
    folder
        .context("cannot make a temporary folder; set TMPDIR to one that has room, and that you can write to")
}

/// An earlier report stays as it is until the new one is whole.
pub struct ReportFile(PathBuf);

impl ReportFile {
    /// Finds out before a long run whether it can be written.
    pub fn new(path: &Path) -> Result<Self> {
        let file = Self(outboard_runtime::path_for_rank(path));
        let writable = match file.draft() {
            _ if file.0.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
            draft => draft.map(drop),
        };
        writable.with_context(|| file.failure()).map(|()| file)
    }

    fn failure(&self) -> String {
        format!("cannot write {}", self.0.display())
    }

    /// `None` for a link, a pipe or a device such as `/dev/stdout`, which is not to be replaced.
    fn draft(&self) -> io::Result<Option<NamedTempFile>> {
        let permissions = match self.0.symlink_metadata() {
            Ok(found) if !found.is_file() => return Ok(None),
            Ok(_) => File::options().append(true).open(&self.0)?.metadata()?.permissions(),
            Err(_) => Permissions::from_mode(0o666),
        };
        let folder = std::path::absolute(&self.0)?.with_file_name("");
        let draft = Builder::new().prefix(".outboard-").permissions(permissions).tempfile_in(folder);
        // The draft's name would mean nothing to the user.
        draft.map(Some).map_err(|error| error.kind().into())
    }

    pub fn write(&self, render: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let fill = |file: &File| {
            let mut out = BufWriter::new(file);
            render(&mut out).and_then(|()| out.flush())
        };
        let written = self.draft().and_then(|draft| match draft {
            Some(draft) => fill(draft.as_file()).and_then(|()| Ok(draft.persist(&self.0).map(drop)?)),
            None => fill(&File::create(&self.0)?),
        });
        written.with_context(|| self.failure())
    }
}
