//! The trace's file, which is whole JSON after every write.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::{FileExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use outboard_runtime::{now, path_for_rank, with_mark};

const TRAILER: &[u8] = b"\n]}\n";

pub struct Destination {
    /// The one that the user named.
    pub file: Option<PathBuf>,
    /// Where `outboard profile` looks for each process's file.
    pub folder: Option<PathBuf>,
}

pub struct TraceFile {
    pub path: PathBuf,
    /// The time that the events count from.
    pub origin: u64,
    file: File,
    /// Where the trailer is.
    length: u64,
}

/// Empties the file, unless a running process is writing it.
fn claim(path: &Path) -> io::Result<Option<File>> {
    if path.metadata().is_ok_and(|found| !found.is_file()) {
        return Err(io::Error::other("it is not a plain file"));
    }
    let file = File::options().write(true).create(true).truncate(false).open(path)?;
    // Some cluster file systems have no locks.
    if matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
        return Ok(None);
    }
    file.set_len(0)?;
    Ok(Some(file))
}

impl Destination {
    pub fn open(&self) -> Result<TraceFile, String> {
        let process = std::process::id();
        let collected = self.folder.as_ref().map(|folder| folder.join(format!("{process}-{}.json", now())));
        let mut path = self.file.as_deref().map(path_for_rank).or(collected.clone()).expect("one is set");
        let mut open = || {
            let file = loop {
                match claim(&path)? {
                    Some(file) => break file,
                    None => path = with_mark(&path, format_args!("pid{process}")),
                }
            };
            if let Some(link) = collected.as_ref().filter(|_| self.file.is_some()) {
                symlink(&path, link)?;
            }
            TraceFile::begin(file, path.clone())
        };
        open().map_err(|error| format!("cannot write {}: {error}", path.display()))
    }
}

impl TraceFile {
    fn begin(file: File, path: PathBuf) -> io::Result<Self> {
        let mut trace = Self { path, origin: now(), file, length: 0 };
        let date = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros();
        let program = PathBuf::from(std::env::args_os().next().unwrap_or_default());
        let (name, mut first) = (program.file_name().unwrap_or_default().to_string_lossy(), Vec::new());
        crate::line::name_track(&mut first, "process_name", std::process::id().into(), &name);
        let header = format!("{{\"displayTimeUnit\":\"ns\",\"beginningOfTime\":{date},\"traceEvents\":[");
        // No comma comes before the first event.
        trace.append(&mut [header.as_bytes(), &first[1..]].concat())?;
        Ok(trace)
    }

    /// Writes whole events, and empties `text`. If that fails, the file is as it was.
    pub fn append(&mut self, text: &mut Vec<u8>) -> io::Result<()> {
        let bytes = text.len() as u64;
        text.extend_from_slice(TRAILER);
        let written = self.file.write_all_at(text, self.length);
        text.clear();
        match written {
            Ok(()) => self.length += bytes,
            Err(_) => {
                let _ = self.file.set_len(self.length);
                let _ = self.file.write_all_at(TRAILER, self.length);
            }
        }
        written
    }
}
