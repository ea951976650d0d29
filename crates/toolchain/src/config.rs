//! Puts the flags in a form that survives `$(outboard flags)` and suits both compilers.
//!
//! A shell splits that output at spaces and ignores quotes, and nothing says which compiler will get it.
//! So most flags go in a folder of configuration files, from which each compiler reads its own.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use crate::cache::Cache;
use crate::{Answer, Compiler, Flags, Setup};

const DRIVERS: [(&str, Compiler); 3] =
    [("clang", Compiler::Clang), ("clang++", Compiler::Clang), ("flang", Compiler::Flang)];

pub fn survives_the_shell(word: &str) -> bool {
    word.chars().all(|c| c.is_alphanumeric() || "/._-+=,:@%".contains(c))
}

fn quoted_line(word: &str) -> String {
    format!("\"{}\"\n", word.replace('\\', "\\\\").replace('"', "\\\""))
}

/// A temporary folder of this user's alone, with a plain name, for when the cache will not do.
pub fn private_folder() -> Result<PathBuf> {
    // SAFETY: it cannot fail.
    let user = unsafe { libc::geteuid() };
    let temporary = Some(std::env::temp_dir()).filter(|path| path.to_str().is_some_and(survives_the_shell));
    let folder = temporary.unwrap_or("/tmp".into()).join(format!("outboard-{user}"));
    DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    let found = fs::symlink_metadata(&folder)?;
    ensure!(
        found.is_dir() && found.uid() == user && found.mode() & 0o022 == 0,
        "others can write to {}\n  Remove it, or set XDG_CACHE_HOME to a writable folder without spaces in its name.",
        folder.display()
    );
    Ok(folder)
}

impl Flags {
    fn rest_for(&self, compiler: Compiler) -> impl Iterator<Item = &String> {
        self.both.iter().chain(if compiler == Compiler::Clang { &self.clang } else { &self.flang })
    }
}

impl Setup<'_> {
    fn configuration_folder(&self) -> Result<String> {
        let elsewhere =
            (!survives_the_shell(self.cache.root())).then(|| Cache::new(&private_folder()?)).transpose()?;
        elsewhere.as_ref().unwrap_or(&self.cache).folder("flags", &self.flags, |folder| {
            DRIVERS.iter().try_for_each(|&(driver, compiler)| {
                let lines: String = self.flags.rest_for(compiler).map(|word| quoted_line(word)).collect();
                Ok(fs::write(folder.join(format!("{driver}.cfg")), lines)?)
            })
        })
    }

    pub(crate) fn answer(mut self) -> Result<Answer> {
        let mut compiler = self.request.compiler;
        // Of a compiler's default configuration files, only one is read.
        if compiler.is_none() && self.clang.has_own_configuration() {
            compiler = Some(Compiler::Clang);
            self.flags.warnings.push("these flags are clang's alone, since it has configuration files of its own\n  Pass --compiler clang or --compiler flang.".into());
        }
        let rest: Vec<String> = match compiler {
            Some(compiler) => self.flags.rest_for(compiler).cloned().collect(),
            None => vec![format!("--config-user-dir={}", self.configuration_folder()?)],
        };
        if let Some(word) = rest.iter().find(|word| !survives_the_shell(word)) {
            bail!(
                "a shell would split or expand {word:?}\n  Set XDG_CACHE_HOME to a folder with a plainer name, or leave out --compiler."
            );
        }
        Ok(Answer { flags: [self.flags.devices, rest].concat(), warnings: self.flags.warnings })
    }
}
