//! Installs the Debian packages that a task needs.

use std::process::Command;

use anyhow::Result;
use outboard_testkit::succeed;

use crate::run;

/// clang 22 with LLVM's runtime, which programs link against and the benchmark is compared with.
pub const CLANG: &[&str] =
    &["clang-22", "clang-tools-22", "llvm-22", "libomp-22-dev", "liboffload-22", "liboffload-22-dev"];
pub const TESTS: &[&str] = &[
    "chromium",
    "clang-19",
    "clang-tools-19",
    "cmake",
    "eslint",
    "flang-22",
    "iproute2",
    "libhsa-runtime-dev",
    "libmpich-dev",
    "libomp5-19",
    "libopenmpi-dev",
    "lld-19",
    "lld-22",
    "make",
    "mpich",
    "openmpi-bin",
    "pkgconf",
    "python3-pip",
    "rocm-device-libs",
];

pub fn install(packages: &[&str]) -> Result<()> {
    let is_installed = |package: &&str| {
        let status =
            succeed(Command::new("dpkg-query").args(["--show", "--showformat=${db:Status-Status}", package]));
        status.is_ok_and(|output| output.stdout == b"installed")
    };
    if packages.iter().all(is_installed) {
        return Ok(());
    }
    let is_root = succeed(Command::new("id").arg("-u"))?.stdout == b"0\n";
    let apt = || {
        let mut command = Command::new(if is_root { "env" } else { "sudo" });
        command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "--quiet"]);
        command
    };
    run(apt().arg("update").stdout(std::io::stderr()))?;
    run(apt().args(["install", "--yes", "--no-install-recommends"]).args(packages).stdout(std::io::stderr()))
}
