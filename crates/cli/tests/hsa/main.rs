//! The HSA back end on the test driver, beside LLVM 22's runtime, and against ROCm's own files.

mod failures;
mod headers;
mod llvm;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use outboard_testkit::{Compiler, hsa, succeed, workspace};
use tempfile::{NamedTempFile, TempPath};

const OUTBOARD: &str = env!("CARGO_BIN_EXE_outboard");
const CACHE: &str = env!("CARGO_TARGET_TMPDIR");

static DRIVER: LazyLock<PathBuf> = LazyLock::new(|| hsa::test_driver().unwrap());
/// With any argument, it prints the calls of each kind of region, and checks its results.
static REGIONS: LazyLock<PathBuf> = LazyLock::new(|| {
    let program = Path::new(CACHE).join("hsa-regions");
    build("crates/fake-cuda/tests/programs/regions.c", &["gfx90a"], &[]).persist(&program).unwrap();
    program
});

type Settings<'a> = &'a [(&'a str, &'a str)];

/// Builds for these processors, with the PTX that the driver executes.
fn build(source: &str, processors: &[&str], flags: &[&str]) -> TempPath {
    let program = NamedTempFile::new_in(CACHE).unwrap().into_temp_path();
    let compiler =
        Compiler::with_devlib(OUTBOARD.as_ref(), CACHE.as_ref(), &[processors, &["sm_90"]].concat()).unwrap();
    let mut command = compiler.command(source.as_ref());
    command.args(["-O2", "-fopenmp-extensions"]).args(flags).arg("-o").arg(&program);
    succeed(command.current_dir(workspace())).unwrap();
    program
}

/// Gives whether the command succeeded, and all that it printed. The driver's own words are left out,
/// except those with which it ends a process.
fn outcome(command: &mut Command, settings: Settings) -> (bool, String) {
    command.envs([("XDG_CACHE_HOME", CACHE), ("OMP_TARGET_OFFLOAD", "mandatory"), ("FAKE_HSA_QUIET", "1")]);
    let output = command.envs(settings.iter().copied()).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn outboard(arguments: &[&str], settings: Settings) -> (bool, String) {
    outcome(Command::new(OUTBOARD).args(arguments).env("LD_LIBRARY_PATH", &*DRIVER), settings)
}

fn run(program: &Path, argument: &str, settings: Settings) -> (bool, String) {
    outboard(&["run", text(program), argument], settings)
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

/// Gives what the driver writes to the file of a setting such as `FAKE_HSA_LOG`, in a run that succeeds.
#[track_caller]
fn written(setting: &str, run: impl FnOnce((&str, &str)) -> (bool, String)) -> String {
    let file = NamedTempFile::new().unwrap();
    let (passed, said) = run((setting, text(file.path())));
    assert!(passed, "{said}");
    std::fs::read_to_string(file).unwrap()
}

#[test]
fn each_kind_of_region_makes_few_calls() {
    let calls = "empty 4\npresent 4\nsmall_maps 9\nreduction 9\nfirstprivate 6\nstrided 3\nmapper 9\n";
    assert_eq!(run(&REGIONS, "hsa", &[]), (true, calls.into()));
}

#[test]
fn exit_gives_everything_back_in_order() {
    let program = build("crates/cli/tests/programs/packets.cpp", &["gfx90a"], &[]);
    let report = written("FAKE_HSA_REPORT", |report| outboard(&["run", text(&program)], &[report]));
    let left =
        report.lines().filter(|line| !line.ends_with(" 0")).map(|line| line.split(' ').next().unwrap());
    assert_eq!(left.collect::<Vec<_>>(), ["calls", "copies"]);
    let log = written("FAKE_HSA_LOG", |log| outboard(&["run", text(&program)], &[log]));
    let order =
        ["amdgcn.device.fini", "queue_destroy", "executable_destroy", "reader_destroy", "hsa_shut_down"];
    assert!(
        order.map(|call| log.rfind(call).unwrap()).is_sorted() && log.ends_with("hsa_shut_down\n"),
        "{log}"
    );
}

#[test]
fn each_gpu_gets_the_code_that_suits_it_or_no_number() {
    let program = build("crates/cli/tests/programs/packets.cpp", &["gfx90a", "gfx11-generic"], &["-O0"]);
    let gpus = ("FAKE_HSA_PROCESSOR", "gfx906,gfx90a,gfx1101");
    // A generic kernel gets one wavefront beside its workers.
    for (device, threads) in [("0", "threads=[192, 1, 1]"), ("1", "threads=[160, 1, 1]")] {
        let device = ("OMP_DEFAULT_DEVICE", device);
        let log = written("FAKE_HSA_LOG", |log| outboard(&["run", text(&program)], &[gpus, device, log]));
        assert!(log.contains(threads), "{log}");
    }
    let (_, said) = outboard(&["run", text(&program)], &[gpus, ("OMP_DEFAULT_DEVICE", "3")]);
    assert!(said.contains("there are 2 devices"), "{said}");

    let visible = ("ROCR_VISIBLE_DEVICES", "2,GPU-fa4e000000000001");
    let (_, listed) = outboard(&["devices", "--json"], &[gpus, visible, ("HSA_XNACK", "1")]);
    let listed: serde_json::Value = serde_json::from_str(&listed).unwrap();
    let column = |name| [0, 1, 2].map(|number| &listed["devices"][number][name]);
    assert_eq!(column("architecture"), ["gfx1101", "gfx90a:sramecc+:xnack+", "x86_64"]);
    assert_eq!(column("unified_shared_memory"), [false, true, true]);
}

#[test]
fn the_profile_has_the_gpu_s_own_times() {
    let report = NamedTempFile::new().unwrap();
    let log = written("FAKE_HSA_LOG", |log| {
        outboard(&["profile", "--json", text(report.path()), text(&REGIONS), "hsa"], &[log])
    });
    let count = |call| log.matches(call).count();
    assert_eq!(count("hsa_amd_profiling_get_dispatch_time"), count("# dispatch"));
    assert!(count("hsa_amd_profiling_get_async_copy_time") > 0);
}

#[test]
fn a_recording_replays() {
    let (program, folder) = (
        build("tests/cases/record/structures.c", &["gfx90a"], &["-fopenmp-version=52"]),
        tempfile::tempdir().unwrap(),
    );
    let settings = [("LIBOMPTARGET_HEAP_SIZE", "16M"), ("FAKE_HSA_TWIN", text(&program))];
    let (passed, said) = outboard(&["record", "--out", text(folder.path()), text(&program)], &settings);
    assert!(passed, "{said}");
    let (passed, said) = outboard(&["replay", text(folder.path())], &settings);
    assert!(passed && said.contains("5 of 5 verified"), "{said}");
}
