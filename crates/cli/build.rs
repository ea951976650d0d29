//! Builds the shared library so that the command can carry it: cargo installs only executables.

use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn main() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    // Beside the profiles' folders, so that all of them share one build.
    let folder = out.ancestors().nth(4).expect("OUT_DIR is deep in the target folder").join("embedded");
    let target = env::var("TARGET").expect("cargo sets it");
    let status = Command::new(env::var_os("CARGO").expect("cargo sets it"))
        .args([
            "build",
            "--package",
            "outboard-capi",
            "--package",
            "outboard-watch",
            "--profile",
            "library",
            "--target",
            &target,
            "--target-dir",
        ])
        .arg(&folder)
        .current_dir(&root)
        // Under clippy, these would turn the build into a check.
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env_remove("CLIPPY_ARGS")
        .status()
        .expect("cargo runs");
    assert!(status.success(), "the shared library did not build");

    let library = fs::read(folder.join(&target).join("library/libomptarget.so")).expect("cargo built it");
    let mut hasher = DefaultHasher::new();
    hasher.write(&library);
    println!("cargo::rustc-env=LIBRARY_HASH={:016x}", hasher.finish());
    fs::write(out.join("libomptarget.so"), library).expect("OUT_DIR is writable");
    let watch = "liboutboard_watch.so";
    fs::copy(folder.join(&target).join("library").join(watch), out.join(watch)).expect("cargo built it");
    for input in [
        "capi", "check", "device", "devlib", "libomp", "mpi", "record", "runtime", "shadow", "symbols",
        "trace", "watch", "worker",
    ] {
        println!("cargo::rerun-if-changed={}", root.join("crates").join(input).display());
    }
    for input in ["Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={}", root.join(input).display());
    }
}
