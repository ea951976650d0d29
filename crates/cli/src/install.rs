//! `outboard install`, which also lays out the packages.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap_complete::Shell;

use crate::libdir;

#[derive(clap::Args)]
pub struct Arguments {
    /// It gets bin, include, lib and share, and can be moved afterwards.
    prefix: PathBuf,
}

macro_rules! packaged {
    ($($folder:literal $name:literal,)*) => {
        [$((concat!($folder, $name), include_str!(concat!("../../../packaging/", $name)))),*]
    };
}

const TEXTS: [(&str, &str); 4] = packaged! {
    "include/" "outboard.h",
    "lib/pkgconfig/" "outboard.pc",
    "lib/cmake/Outboard/" "OutboardConfig.cmake",
    "lib/cmake/Outboard/" "OutboardConfigVersion.cmake",
};

const COMPLETIONS: [(&str, Shell); 3] = [
    ("share/bash-completion/completions/outboard", Shell::Bash),
    ("share/fish/vendor_completions.d/outboard.fish", Shell::Fish),
    ("share/zsh/site-functions/_outboard", Shell::Zsh),
];

/// Replaces the file in one step, since an older one may be running.
fn place(path: &Path, contents: &[u8], mode: u32) -> io::Result<()> {
    let folder = path.parent().expect("it is in the prefix");
    fs::create_dir_all(folder)?;
    let mut file = tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(folder)?;
    file.write_all(contents)?;
    Ok(file.persist(path).map(drop)?)
}

fn lay_out(prefix: &Path, mut command: clap::Command) -> io::Result<()> {
    libdir::unpack(&prefix.join(libdir::INSTALLED))?;
    place(&prefix.join("bin/outboard"), &fs::read(std::env::current_exe()?)?, 0o755)?;
    for (path, text) in TEXTS {
        place(&prefix.join(path), text.replace("@VERSION@", env!("CARGO_PKG_VERSION")).as_bytes(), 0o644)?;
    }
    for (path, shell) in COMPLETIONS {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut command, "outboard", &mut script);
        place(&prefix.join(path), &script, 0o644)?;
    }
    let pages = prefix.join("share/man/man1");
    fs::create_dir_all(&pages)?;
    clap_mangen::generate_to(command, pages)
}

pub fn execute(Arguments { prefix }: Arguments, command: clap::Command) -> Result<ExitCode> {
    lay_out(&prefix, command.disable_help_subcommand(true))
        .with_context(|| format!("cannot install into {}", prefix.display()))?;
    Ok(ExitCode::SUCCESS)
}
