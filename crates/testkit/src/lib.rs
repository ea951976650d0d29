//! What the tests and the project's tasks share: compilers, and programs that check themselves.

mod case;
mod compiler;
pub mod cuda;
pub mod hsa;
pub mod mpi;
mod runner;

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use anyhow::{Context, Result, ensure};
pub use case::Case;
pub use compiler::Compiler;
pub use runner::Runner;

/// The root of the checkout.
pub fn workspace() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("the crate is two levels down").into()
}

/// Runs a command that must succeed.
pub fn succeed(command: &mut Command) -> Result<Output> {
    let output =
        command.output().with_context(|| format!("cannot start {}", command.get_program().display()))?;
    ensure!(
        output.status.success(),
        "{command:?}: {}\n{}",
        output.status,
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
    );
    Ok(output)
}
