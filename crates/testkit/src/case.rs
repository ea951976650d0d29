//! Programs that check themselves. One passes by exiting with 0, unless its header lines say otherwise.
//! `docs/contributing.md` lists them.

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use regex::RegexBuilder;

use crate::{Compiler, Runner, succeed};

const TIMED_OUT: i32 = 124;

#[derive(Clone, Debug)]
pub struct Case {
    pub source: PathBuf,
    text: String,
}

impl Case {
    pub fn read(source: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(source).with_context(|| source.display().to_string())?;
        Ok(Self { source: source.into(), text })
    }

    /// The cases in a folder, by name.
    pub fn all_in(folder: &Path) -> Result<Vec<Self>> {
        let mut sources =
            std::fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
        sources.retain(|source| {
            source
                .extension()
                .is_some_and(|extension| ["c", "cpp", "f90"].iter().any(|known| extension == *known))
        });
        sources.sort();
        sources.iter().map(|source| Self::read(source)).collect()
    }

    pub fn name(&self) -> String {
        self.source.file_stem().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// The text of each header line with this keyword.
    pub fn headers(&self, keyword: &str) -> impl Iterator<Item = &str> {
        self.text.lines().filter_map(move |line| {
            let rest = line.strip_prefix("// ").or(line.strip_prefix("! "))?.strip_prefix(keyword)?;
            if rest.is_empty() { Some(rest) } else { rest.strip_prefix(':').map(str::trim) }
        })
    }

    fn words(&self, keyword: &str) -> Vec<String> {
        self.headers(keyword).filter_map(shlex::split).flatten().collect()
    }

    pub fn needs_unified_memory(&self) -> bool {
        self.text.contains("requires unified_shared_memory")
    }

    /// Whether this version of clang translates the case rightly.
    pub fn suits(&self, compiler: &Compiler) -> bool {
        let number = |text: &str| text.split(|c: char| !c.is_ascii_digit()).next()?.parse::<u32>().ok();
        self.headers("SINCE").filter_map(number).all(|oldest| compiler.version >= oldest)
            && self.headers("UNTIL").filter_map(number).all(|newest| compiler.version <= newest)
    }

    /// Leaves `case`, and perhaps `libcase.so`, in the folder.
    pub fn build(&self, compiler: &Compiler, folder: &Path) -> Result<()> {
        if self.headers("LIB").next().is_some() {
            self.build_library(compiler, folder)?;
        }
        self.compile(compiler, folder, &["-o", "case"])
    }

    pub fn build_library(&self, compiler: &Compiler, folder: &Path) -> Result<()> {
        self.compile(compiler, folder, &["-DLIB", "-shared", "-fPIC", "-o", "libcase.so"])
    }

    fn compile(&self, compiler: &Compiler, folder: &Path, output: &[&str]) -> Result<()> {
        let mut command = compiler.command(&self.source);
        command
            .args(["-w", compiler.least_optimization, "-g", "-fopenmp-version=52"])
            .args(self.words("FLAGS"))
            .arg("-lm")
            .args(output);
        if compiler.is_for_gpu {
            command.args(self.words("GPU FLAGS"));
        }
        succeed(command.current_dir(folder)).map(drop)
    }

    /// Runs the case that was built in the folder: once, or once for each `RUN` line.
    pub fn check(&self, runner: &Runner, folder: &Path) -> Result<()> {
        let mut runs = self.headers("RUN").peekable();
        if runs.peek().is_none() {
            return self.check_run(runner, folder, None, self.headers("FAILS").next());
        }
        runs.try_for_each(|run| {
            let (argument, fails) =
                run.split_once(" FAILS: ").map_or((run, None), |(argument, said)| (argument, Some(said)));
            self.check_run(runner, folder, Some(argument), fails)
                .with_context(|| format!("with the argument {argument}"))
        })
    }

    fn check_run(
        &self,
        runner: &Runner,
        folder: &Path,
        argument: Option<&str>,
        fails: Option<&str>,
    ) -> Result<()> {
        let mut command = runner.command();
        command.arg("./case").args(argument);
        command.envs(self.words("ENV").iter().filter_map(|pair| pair.split_once('=')));
        let output = command.current_dir(folder).output()?;
        let said = String::from_utf8_lossy(&output.stderr);
        let code =
            output.status.code().or(output.status.signal().map(|signal| 128 + signal)).unwrap_or_default();

        ensure!(code != TIMED_OUT && code != 128 + libc::SIGKILL, "no end in {} s\n{said}", runner.seconds);
        match fails {
            None => ensure!(code == 0, "exit {code}\n{said}"),
            Some(_) => ensure!(
                ![0, 128 + libc::SIGSEGV, 128 + libc::SIGBUS].contains(&code),
                "exit {code} where an error was due\n{said}"
            ),
        }
        let says = |pattern| {
            RegexBuilder::new(pattern)
                .case_insensitive(true)
                .dot_matches_new_line(true)
                .build()
                .map(|regex| regex.is_match(&said))
        };
        for pattern in self.headers("SAYS").chain(fails) {
            ensure!(says(pattern)?, "it does not say /{pattern}/\n{said}");
        }
        for pattern in self.headers("NEVER") {
            ensure!(!says(pattern)?, "it says /{pattern}/\n{said}");
        }
        Ok(())
    }
}
