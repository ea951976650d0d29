//! Builds the Debian package and the relocatable archive.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use outboard_testkit::{succeed, workspace};

use crate::{outboard, run, setup};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(clap::Args)]
pub struct Options {
    /// Package this command, and build none.
    #[arg(long, value_name = "PATH")]
    outboard: Option<PathBuf>,
}

fn lay_out(command: &Path, prefix: &Path) -> Result<()> {
    run(Command::new(command).arg("install").arg(prefix))?;
    let manual = prefix.join("share/doc/outboard");
    fs::create_dir_all(&manual)?;
    run(Command::new("cp")
        .args(["--recursive", "README.md", "LICENSE", "docs", "examples"])
        .arg(manual)
        .current_dir(workspace()))?;
    run(Command::new("chmod").args(["--recursive", "u+w,go=rX"]).arg(prefix))
}

/// The versions of the C library that this build needs.
fn dependencies(root: &Path) -> Result<String> {
    let scratch = tempfile::tempdir()?;
    fs::create_dir(scratch.path().join("debian"))?;
    fs::write(scratch.path().join("debian/control"), "")?;
    let binaries = ["usr/bin/outboard", "usr/lib/outboard/libomptarget.so"].map(|path| root.join(path));
    let said = succeed(Command::new("dpkg-shlibdeps").arg("-O").args(binaries).current_dir(&scratch))?.stdout;
    Ok(String::from_utf8(said)?.trim().split_once('=').context("dpkg-shlibdeps named nothing")?.1.into())
}

pub fn build(options: Options) -> Result<()> {
    setup::install(&["dpkg-dev", "xz-utils"])?;
    let (command, scratch, dist) =
        (options.outboard.map_or_else(outboard, Ok)?, tempfile::tempdir()?, workspace().join("dist"));
    fs::create_dir_all(&dist)?;

    let name = format!("outboard-{VERSION}-x86_64-linux");
    let archive = dist.join(format!("{name}.tar.xz"));
    lay_out(&command, &scratch.path().join(&name))?;
    let options = ["--create", "--xz", "--sort=name", "--owner=0", "--group=0", "--file"];
    run(Command::new("tar").args(options).arg(&archive).arg(&name).current_dir(&scratch))?;

    let (root, package) = (scratch.path().join("root"), dist.join(format!("outboard_{VERSION}_amd64.deb")));
    lay_out(&command, &root.join("usr"))?;
    // Debian has its own places for these two.
    fs::rename(root.join("usr/share/zsh/site-functions"), root.join("usr/share/zsh/vendor-completions"))?;
    fs::copy(workspace().join("LICENSE"), root.join("usr/share/doc/outboard/copyright"))?;
    let control = fs::read_to_string(workspace().join("packaging/control"))?;
    let control = control.replace("@VERSION@", VERSION).replace("@DEPENDS@", &dependencies(&root)?);
    fs::create_dir(root.join("DEBIAN"))?;
    fs::write(root.join("DEBIAN/control"), control)?;
    run(Command::new("chmod").args(["--recursive", "go=rX"]).arg(&root))?;
    succeed(Command::new("dpkg-deb").args(["--root-owner-group", "--build"]).arg(root).arg(&package))?;
    println!("{}\n{}", package.display(), archive.display());
    Ok(())
}
