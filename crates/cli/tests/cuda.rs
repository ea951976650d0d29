//! The CUDA back end on the test driver: what it calls, and what it says when it cannot work.

use std::fmt::Write;
use std::mem::offset_of;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use outboard_device::cuda::api::{Access, AllocationProperties, CONSTANTS, Copy2d, FUNCTIONS};
use outboard_testkit::cuda::{self, Release, Toolkit};
use outboard_testkit::{Compiler, succeed, workspace};
use tempfile::TempPath;

static DRIVER: LazyLock<PathBuf> = LazyLock::new(|| cuda::test_driver().unwrap());

/// Builds a program that prints the driver calls of each kind of region, and checks its results.
fn regions(release: Release, sms: &[u32]) -> TempPath {
    let program = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    let source = workspace().join("crates/fake-cuda/tests/programs/regions.c");
    succeed(Compiler::nvidia(release, sms).unwrap().command(&source).args(["-O2", "-o"]).arg(&program))
        .unwrap();
    program
}

/// Gives whether the command succeeded, and all that it printed.
fn outboard(arguments: &[&str], settings: &[(&str, &str)]) -> (bool, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_outboard"));
    command
        .args(arguments)
        .env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"))
        .env("LD_LIBRARY_PATH", &*DRIVER);
    command.envs([
        ("OMP_TARGET_OFFLOAD", "mandatory"),
        ("FAKE_CUDA_STRICT_CONTEXT", "1"),
        ("FAKE_CUDA_QUIET", "1"),
    ]);
    let output = command.envs(settings.iter().copied()).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn run(program: &Path, settings: &[(&str, &str)]) -> (bool, String) {
    outboard(&["run", program.to_str().unwrap()], settings)
}

#[test]
fn each_kind_of_region_makes_few_calls() {
    let calls = "empty 2\npresent 2\nsmall_maps 5\nreduction 5\nfirstprivate 3\nstrided 2\nmapper 5\n";
    assert_eq!(run(&regions(Release::Cuda13, &[90]), &[]), (true, calls.into()));
    let older = [("FAKE_CUDA_DRIVER_VERSION", "12040"), ("FAKE_CUDA_SM", "86")];
    assert_eq!(run(&regions(Release::Cuda12, &[80]), &older), (true, calls.into()));
}

#[test]
fn each_gpu_gets_the_image_that_suits_it_or_no_number() {
    let program = regions(Release::Cuda13, &[80, 86, 90]);
    for device in ["0", "1", "2"] {
        assert!(run(&program, &[("FAKE_CUDA_SM", "75,80,89,90"), ("OMP_DEFAULT_DEVICE", device)]).0);
    }
    let (_, said) = run(&program, &[("FAKE_CUDA_SM", "75,80,89,90"), ("OMP_DEFAULT_DEVICE", "4")]);
    assert!(said.contains("there are 3 devices"), "{said}");
    let (_, listed) =
        outboard(&["devices", "--json"], &[("FAKE_CUDA_SM", "75,80,89"), ("CUDA_VISIBLE_DEVICES", "2,0")]);
    let listed: serde_json::Value = serde_json::from_str(&listed).unwrap();
    assert_eq!(
        [0, 1, 2].map(|number| &listed["devices"][number]["architecture"]),
        ["sm_89", "sm_75", "x86_64"]
    );
}

#[test]
fn each_reason_for_having_no_gpu_has_its_message() {
    let program = regions(Release::Cuda13, &[90]);
    let no_driver = tempfile::tempdir().unwrap();
    std::fs::write(no_driver.path().join("libcuda.so.1"), "").unwrap();
    let (_, listed) = outboard(&["devices"], &[("LD_LIBRARY_PATH", no_driver.path().to_str().unwrap())]);
    assert!(
        listed.contains("Unavailable: cuda: NVIDIA's driver is not installed") && listed.contains("CPU-0"),
        "{listed}"
    );
    for (name, value, expected) in [
        ("CUDA_VISIBLE_DEVICES", "", "finds no GPU"),
        ("FAKE_CUDA_DRIVER_VERSION", "11080", "too old: it has CUDA 11.8"),
        ("FAKE_CUDA_DRIVER_VERSION", "12040", "needs a driver for CUDA 13, and this one has 12.4"),
        ("FAKE_CUDA_SM", "80", "holds an image for NVIDIA sm_90 GPUs; found "),
        ("FAKE_CUDA_MEMORY", "32K", "out of memory"),
        ("LIBOMPTARGET_STACK_SIZE", "1M", "the driver refuses LIBOMPTARGET_STACK_SIZE of 1048576 bytes"),
    ] {
        let (passed, said) = run(&program, &[(name, value)]);
        assert!(!passed && said.contains(expected), "{name}={value}: {said}");
    }
}

#[test]
fn the_bindings_agree_with_nvidia_s_headers() {
    let mut source = String::from(
        "#include <cuda.h>\n#include <stddef.h>\n\
         template <class... P> constexpr bool takes(CUresult (*)(P...), const char *sizes) {\n\
           return ((sizeof(P) == size_t(*sizes++ - '0')) && ...) && !*sizes;\n}\n",
    );
    let mut holds = |claim: String| writeln!(source, "static_assert({claim});").unwrap();
    CONSTANTS.iter().for_each(|(name, value)| holds(format!("{name} == {value}")));
    for (name, sizes) in FUNCTIONS {
        holds(format!("takes({name}, \"{}\")", sizes.iter().map(usize::to_string).collect::<String>()));
    }
    for (field, offset) in [
        ("srcMemoryType", offset_of!(Copy2d, from.memory_type)),
        ("srcHost", offset_of!(Copy2d, from.host)),
        ("srcDevice", offset_of!(Copy2d, from.device)),
        ("srcPitch", offset_of!(Copy2d, from.pitch)),
        ("dstXInBytes", offset_of!(Copy2d, to)),
        ("dstPitch", offset_of!(Copy2d, to.pitch)),
        ("WidthInBytes", offset_of!(Copy2d, width)),
        ("Height", offset_of!(Copy2d, height)),
    ] {
        holds(format!("offsetof(CUDA_MEMCPY2D, {field}) == {offset}"));
    }
    for (name, size, offset) in [
        (
            "CUmemAllocationProp",
            size_of::<AllocationProperties>(),
            offset_of!(AllocationProperties, location),
        ),
        ("CUmemAccessDesc", size_of::<Access>(), offset_of!(Access, location)),
    ] {
        holds(format!("sizeof({name}) == {size} && offsetof({name}, location) == {offset}"));
    }
    let file = tempfile::Builder::new().suffix(".cpp").tempfile().unwrap();
    std::fs::write(&file, source).unwrap();
    for release in [Release::Cuda12, Release::Cuda13] {
        let headers = Toolkit::provision(release).unwrap().cuda_path().join("include");
        succeed(
            Command::new("clang++-19")
                .args(["-std=c++17", "-fsyntax-only", "-I"])
                .arg(headers)
                .arg(file.path()),
        )
        .unwrap();
    }
}
