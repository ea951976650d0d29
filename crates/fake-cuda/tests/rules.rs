//! The driver's rules, through the C API. Each is a `RULE` in `programs/rules`.

mod common;

use std::fs;
use std::process::Command;

use common::{on_test_driver, source, succeed};
use outboard_testkit::cuda::{self, Release, Toolkit};
use tempfile::TempDir;

/// A folder with the named file built as `rules`, and the images that rules load.
fn build(file: &str) -> TempDir {
    let (folder, toolkit) = (tempfile::tempdir().unwrap(), Toolkit::provision(Release::Cuda13).unwrap());
    fs::copy(source("rules/kernels.ptx"), folder.path().join("kernels.ptx")).unwrap();
    for options in ["-lineinfo -o sm_86.cubin", "-o without_ptx.cubin"] {
        let mut assemble = Command::new(toolkit.cuda_path().join("bin/ptxas"));
        succeed(assemble.args(["-arch=sm_86", "kernels.ptx"]).args(options.split(' ')).current_dir(&folder));
    }
    let mut compile = Command::new("clang-19");
    compile.arg(source("rules").join(file)).arg("-I").arg(toolkit.cuda_path().join("include"));
    compile.arg(cuda::test_driver().unwrap().join("libcuda.so")).args(["-rdynamic", "-o", "rules"]);
    succeed(compile.current_dir(&folder));
    folder
}

fn rule(folder: &TempDir, name: &str) -> Command {
    let mut command = on_test_driver(&folder.path().join("rules"));
    // Rules look at what has not happened yet, however slow the machine is.
    command.arg(name).current_dir(folder).env("FAKE_CUDA_PATIENCE_MS", "3600000");
    command
}

fn check_rules(file: &str) {
    let (folder, text) = (build(file), fs::read_to_string(source("rules").join(file)).unwrap());
    let rules: Vec<&str> = text.lines().filter_map(|line| line.strip_prefix("RULE(")).collect();
    assert!(!rules.is_empty());
    for heading in rules {
        let (name, settings) = (heading.split(',').next().unwrap(), heading.split('"').nth(1).unwrap());
        for seed in ["1", "2", "3"] {
            let settings = settings.split_whitespace().map(|setting| setting.split_once('=').unwrap());
            succeed(rule(&folder, name).envs(settings).env("FAKE_CUDA_SEED", seed));
        }
    }
}

#[test]
fn contexts() {
    check_rules("contexts.c");
}

#[test]
fn memory() {
    check_rules("memory.c");
}

#[test]
fn streams() {
    check_rules("streams.c");
}

#[test]
fn modules() {
    check_rules("modules.c");
}

#[test]
fn a_fault_is_explained_and_leftovers_are_reported() {
    let (folder, name) = (build("contexts.c"), "peer_access_goes_one_way");
    let settings = [("FAKE_CUDA_SM", "90,90,80"), ("FAKE_CUDA_REPORT", "report")];
    let (_, stderr) = succeed(rule(&folder, name).envs(settings));
    for words in ["peer access is off", "red.add.u32 [%total], %amount;", "in kernel `add`"] {
        assert!(stderr.contains(words), "{stderr}");
    }
    let report = fs::read_to_string(folder.path().join("report")).unwrap();
    for line in ["device_allocations 2", "device_bytes 8", "modules 2", "context_retains 4", "faults 1"] {
        assert!(report.lines().any(|reported| reported == line), "{report}");
    }
    assert_eq!(succeed(rule(&folder, name).envs(settings).env("FAKE_CUDA_QUIET", "1")).1, "");
}
