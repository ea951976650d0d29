//! The clang that compiles the device library. flang's linker calls it too, so it is always needed.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// The library is written in this version's IR, and for what this version's compilers emit.
const OLDEST: u32 = 22;
const NAMES: [&str; 3] = ["clang-22", "clang", "clang-23"];
const PACKAGES: &str = "On Debian or Ubuntu: apt-get install clang-22 clang-tools-22 llvm-22 libomp-22-dev";

#[derive(Debug, Hash)]
pub struct Clang {
    program: PathBuf,
    /// All that `--version` prints.
    description: String,
    pub triple: String,
}

impl Clang {
    fn at(name: &Path) -> Result<Self> {
        let program = which::which(name).with_context(|| format!("{} was not found", name.display()))?;
        let output = Command::new(&program).arg("--version").output();
        let output = output.with_context(|| format!("cannot run {}", program.display()))?;
        let description = String::from_utf8_lossy(&output.stdout).into_owned();
        let after = |label: &str| description.split_once(label).map(|(_, rest)| rest);
        let version = after("clang version ").and_then(|rest| rest.split('.').next()?.parse::<u32>().ok());
        ensure!(version >= Some(OLDEST), "{} is not clang {OLDEST} or later", program.display());
        let triple = after("Target: ").and_then(|rest| rest.lines().next()).unwrap_or_default().into();
        Ok(Self { program: program.canonicalize()?, description, triple })
    }

    pub fn find(given: Option<&Path>) -> Result<Self> {
        let clang = match given {
            Some(program) => Self::at(program)?,
            None => NAMES.iter().find_map(|name| Self::at(name.as_ref()).ok()).with_context(|| {
                format!("no clang {OLDEST} or later is on PATH\n  Name one with --clang. {PACKAGES}")
            })?,
        };
        for tool in ["clang-linker-wrapper", "llvm-offload-binary"] {
            clang.require(tool, PACKAGES)?;
        }
        Ok(clang)
    }

    /// clang looks for its tools beside itself, and then on `PATH`.
    pub fn require(&self, tool: &str, advice: &str) -> Result<()> {
        let is_found = self.program.with_file_name(tool).exists() || which::which(tool).is_ok();
        ensure!(is_found, "{tool} is neither beside {} nor on PATH\n  {advice}", self.program.display());
        Ok(())
    }

    pub fn has_own_configuration(&self) -> bool {
        self.description.lines().any(|line| line.starts_with("Configuration file:"))
    }

    pub fn compile(&self, ir: &str, triple: &str, flags: &[&str], output: &Path) -> Result<()> {
        let source = output.with_extension("ll");
        std::fs::write(&source, ir)?;
        let mut command = Command::new(&self.program);
        command.args(["--no-default-config", "-O2", "-c", "-w", &format!("--target={triple}")]).args(flags);
        // Loops must stay as they are until the program's constants are known.
        command.args(["-fno-unroll-loops", "-fno-vectorize", "-fno-slp-vectorize"]);
        let outcome = command.arg(&source).arg("-o").arg(output).output()?;
        ensure!(
            outcome.status.success(),
            "{} cannot compile the device library\n  Build Outboard with a Rust whose LLVM (see rustc -vV) is no newer.\n{}",
            self.program.display(),
            String::from_utf8_lossy(&outcome.stderr)
        );
        Ok(std::fs::remove_file(source)?)
    }
}
