//! Builds the programs in `tests/programs`, and runs them on the test driver.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use outboard_testkit::cuda;

static LIBRARY_FOLDERS: LazyLock<[PathBuf; 2]> =
    LazyLock::new(|| [cuda::test_driver().unwrap(), cuda::llvm22_runtime().unwrap()]);

pub fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs").join(name)
}

/// A command that finds the test driver and LLVM 22's runtime, and inherits no settings.
pub fn on_test_driver(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("LD_LIBRARY_PATH", std::env::join_paths(&*LIBRARY_FOLDERS).unwrap());
    command
}

/// Gives what the command wrote to its standard output and error.
#[track_caller]
pub fn succeed(command: &mut Command) -> (String, String) {
    let output = outboard_testkit::succeed(command).unwrap();
    [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap()).into()
}
