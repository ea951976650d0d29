//! Keeps the ranks of a parallel job from writing the same file.

use std::fmt::Display;
use std::path::{Path, PathBuf};

/// Puts a mark before the extension: `run.json` becomes `run.MARK.json`.
pub fn with_mark(path: &Path, mark: impl Display) -> PathBuf {
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    name.push(format!(".{mark}"));
    path.extension().into_iter().for_each(|extension| name.extend([".".as_ref(), extension]));
    path.with_file_name(name)
}

/// Rank 0 keeps the name, since a batch script is rank 0 even if it starts only one process.
pub fn path_for_rank(path: &Path) -> PathBuf {
    match crate::launched().0 {
        0 => path.into(),
        rank => with_mark(path, format_args!("rank{rank}")),
    }
}
