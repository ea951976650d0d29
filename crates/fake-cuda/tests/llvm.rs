//! LLVM 22's runtime on the test driver. It was written against the real one, so it checks this one.

mod common;

use std::path::Path;
use std::process::Command;

use common::{on_test_driver, source, succeed};
use outboard_testkit::Compiler;
use outboard_testkit::cuda::Release;
use tempfile::TempPath;

fn build(name: &str, release: Release, sms: &[u32], level: &str) -> TempPath {
    let program = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    let compiler = Compiler::nvidia(release, sms).unwrap();
    succeed(compiler.command(&source(name)).args([level, "-lm", "-o"]).arg(&program));
    program
}

fn offloading(program: &Path) -> Command {
    let mut command = on_test_driver(program);
    command.env("OMP_TARGET_OFFLOAD", "mandatory");
    command
}

fn check_kernels(level: &str) {
    let program = build("../../../../tests/cases/gpu/kernels_of_every_mode.c", Release::Cuda13, &[90], level);
    for seed in ["1", "2", "3"] {
        let (stdout, stderr) = succeed(offloading(&program).env("FAKE_CUDA_SEED", seed));
        assert_eq!((&*stdout, &*stderr), ("device 0  2.50 10000000000%\n", ""));
    }
}

#[test]
fn unoptimised_kernels_compute_real_answers() {
    check_kernels("-O0");
}

#[test]
fn optimised_kernels_compute_real_answers() {
    check_kernels("-O2");
}

#[test]
fn each_kind_of_region_makes_its_known_number_of_calls() {
    let program = build("regions.c", Release::Cuda13, &[90], "-O2");
    let calls = |atomic_maps| {
        let (stdout, _) = succeed(offloading(&program).env("LIBOMPTARGET_MAP_FORCE_ATOMIC", atomic_maps));
        stdout.lines().map(|line| line.split_once(' ').unwrap().1.parse().unwrap()).collect::<Vec<u32>>()
    };
    assert_eq!(calls("1"), [2, 10, 22, 12, 5, 2001, 1603]);
    assert_eq!(calls("0"), [2, 2, 14, 8, 4, 2001, 802]);
}

#[test]
fn a_cuda_12_cubin_runs_on_an_older_driver_and_another_gpu() {
    let program = build("regions.c", Release::Cuda12, &[80], "-O2");
    let settings = [("FAKE_CUDA_DRIVER_VERSION", "12090"), ("FAKE_CUDA_SM", "86")];
    let (stdout, _) = succeed(offloading(&program).envs(settings));
    assert!(stdout.starts_with("empty 2\n"), "{stdout}");
}
