//! `outboard record` and `outboard replay`, and the example of interop.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use outboard_record::format::{Reader, files_in};
use outboard_testkit::cuda::{self, Release};
use outboard_testkit::{Compiler, succeed, workspace};
use tempfile::TempDir;

const OUTBOARD: &str = env!("CARGO_BIN_EXE_outboard");
const CACHE: &str = env!("CARGO_TARGET_TMPDIR");

static DRIVER: LazyLock<PathBuf> = LazyLock::new(|| cuda::test_driver().unwrap());

fn gpu() -> Compiler {
    Compiler::nvidia(Release::Cuda13, &[90]).unwrap()
}

/// A folder with a built `./program`, in which shell commands run as a user would type them.
struct Desk(TempDir);

impl Desk {
    fn with(compiler: &Compiler, source: &str) -> Self {
        let (folder, source) = (tempfile::tempdir().unwrap(), workspace().join(source));
        let flags = ["-w", "-O2", "-g", "-fopenmp-version=52", "-lm", "-o", "program"];
        succeed(compiler.command(&source).args(flags).current_dir(&folder)).unwrap();
        std::os::unix::fs::symlink(OUTBOARD, folder.path().join("outboard")).unwrap();
        Self(folder)
    }

    fn steps(compiler: &Compiler) -> Self {
        Self::with(compiler, "tests/cases/record/steps.c")
    }

    /// Checks the exit status and that the output holds each text, and gives the output.
    #[track_caller]
    fn expect(&self, line: &str, status: i32, texts: &[&str]) -> String {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("PATH=$PWD:$PATH; exec 2>&1; {line}")]).current_dir(&self.0);
        shell.env("XDG_CACHE_HOME", CACHE).env("LD_LIBRARY_PATH", &*DRIVER);
        shell.envs([("OMP_TARGET_OFFLOAD", "mandatory"), ("OMP_NUM_THREADS", "2")]);
        shell.envs([("FAKE_CUDA_STRICT_CONTEXT", "1"), ("LIBOMPTARGET_HEAP_SIZE", "16M")]);
        let output = shell.output().unwrap();
        let said = String::from_utf8_lossy(&output.stdout).into_owned();
        assert_eq!(output.status.code(), Some(status), "{line}\n{said}");
        texts.iter().for_each(|text| assert!(said.contains(text), "{line} does not say {text:?}\n{said}"));
        said
    }

    fn file(&self, folder: &str) -> PathBuf {
        files_in(&self.0.path().join(folder)).unwrap().remove(0)
    }

    /// Replays without the program: at the recorded addresses, and where those are taken.
    fn replay_everywhere(&self, options: &str, verified: &str) {
        let squatter = workspace().join("tests/cases/record/squatter.c");
        let flags = ["-shared", "-fPIC", "-o", "squatter.so"];
        succeed(Command::new("clang-22").arg(squatter).args(flags).current_dir(&self.0)).unwrap();
        let line = format!("outboard record --out saved {options} -- ./program && rm program");
        self.expect(&line, 0, &["recorded in saved"]);
        self.expect("outboard replay saved --repeat 2", 0, &[verified, "best of 2"]);
        self.expect("LD_PRELOAD=./squatter.so outboard replay saved", 0, &[verified, "memory was moved"]);
    }
}

#[test]
fn the_example_queues_foreign_work_between_two_regions() {
    let desk = Desk::with(&gpu(), "examples/interop.c");
    for seed in 0..8 {
        let line = format!("FAKE_CUDA_SEED={seed} FAKE_CUDA_PATIENCE_MS=0 outboard run ./program");
        desk.expect(&line, 0, &["3072 of 4096 values are left, by way of cuda"]);
    }
}

#[test]
fn nested_mappers_and_the_heap_replay_without_the_program() {
    let scratch = tempfile::tempdir().unwrap();
    let with_library = |arch| Compiler::with_devlib(Path::new(OUTBOARD), Path::new(CACHE), &[arch]).unwrap();
    for compiler in [Compiler::cpu19(scratch.path()).unwrap(), with_library("cpu"), with_library("sm_90")] {
        Desk::with(&compiler, "tests/cases/record/structures.c").replay_everywhere("", "5 of 5 verified");
    }
}

#[test]
fn objects_and_function_pointers_replay_in_an_image_that_has_moved() {
    Desk::with(&Compiler::cpu22(), "tests/cases/record/objects.cpp").replay_everywhere("", "3 of 3 verified");
}

#[test]
fn memory_from_another_library_is_recorded_if_an_argument_points_at_it() {
    Desk::with(&gpu(), "tests/cases/record/library.c").replay_everywhere("", "2 of 2 verified");
}

#[test]
fn the_driver_s_own_heap_is_named_as_the_cause() {
    let desk = Desk::with(&gpu(), "tests/cases/record/structures.c");
    desk.expect("outboard record -o all ./program && outboard replay all -k heap", 1, &["driver's malloc"]);
    desk.replay_everywhere("--kernel 'mappers|pointers'", "3 of 3 verified");
}

#[test]
fn another_geometry_is_timed_and_checked() {
    for compiler in [Compiler::cpu22(), gpu()] {
        let desk = Desk::steps(&compiler);
        desk.expect("outboard record -o saved ./program reduce,count,slices", 0, &[]);
        let said = desk.expect("outboard replay saved --tolerance 1e-13", 0, &["4 of 4 verified"]);
        assert!(!said.contains("moved"), "{said}");
        let other = "outboard replay saved --teams 3 --threads 1";
        desk.expect(&format!("{other} -k advance"), 0, &["with 3 x 1 threads: verified"]);
        desk.expect(&format!("{other} -k reduce"), 1, &["'total' differs at byte 0 of 8: as a double"]);
        desk.expect(&format!("{other} -k Reduce --tolerance 1D-13"), 0, &["within the tolerance"]);
        let difference = "'teams' differs at byte 0 of 4: as an int, 1 was recorded and 3 replayed";
        desk.expect(&format!("{other} -k count --tolerance 0.9"), 1, &[difference, "0 of 1 verified"]);

        desk.expect(
            "outboard replay saved --tune -k count --threads 1",
            0,
            &[": num_teams(1) thread_limit(1): "],
        );
        desk.expect("outboard replay saved --tune -k count --teams 2", 1, &["no candidate matches"]);
        let said = desk.expect("outboard replay saved --tune -k slices", 0, &[": thread_limit("]);
        assert!(!said.contains("num_teams"), "{said}");
    }
}

#[test]
fn every_way_to_start_records_the_launch_asked_for() {
    for compiler in [Compiler::cpu22(), gpu()] {
        let desk = Desk::steps(&compiler);
        let field = |folder| {
            let (reader, mut piece) = (Reader::open(&desk.file(folder)).unwrap(), Default::default());
            let recorded = reader.recorded(&reader.launches[0]).unwrap();
            let pieces = outboard_record::format::pieces(&recorded.launch.before.blocks);
            let at = pieces.iter().position(|parts| parts[0].bytes == 16000).unwrap();
            reader.load(recorded.launch.before.pieces[at], &mut piece).unwrap();
            f64::from_le_bytes(*piece.contents.first_chunk().unwrap())
        };
        desk.expect("outboard record -o third --launch 3 -k '^advance:15$' ./program reduce", 0, &[]);
        desk.expect("outboard replay third", 0, &["advance:15 (launch 3)", "1 of 1 verified"]);
        desk.expect("LIBOMPTARGET_RECORD=True outboard run ./program && mv outboard-recording first", 0, &[]);
        desk.expect("outboard run ./program activate && mv outboard-recording second", 0, &[]);
        desk.expect("outboard replay first && outboard replay second/*.rec", 0, &["1 of 1 verified"]);
        assert_eq!(["first", "second", "third"].map(field), [0.0, 1.0, 1.5]);

        desk.expect("outboard run ./program activate,bare", 0, &[]);
        desk.expect("outboard replay outboard-recording", 0, &["not compared", "0 of 1 verified"]);
        desk.expect("outboard replay outboard-recording --tune", 1, &["holds no result"]);
    }
}

#[test]
fn a_kernel_that_crashes_is_saved_and_crashes_only_its_replay() {
    for (compiler, status, cause) in [(Compiler::cpu22(), 139, "SIGSEGV"), (gpu(), 134, "ILLEGAL_ADDRESS")] {
        let desk = Desk::steps(&compiler);
        desk.expect("outboard record -o saved ./program crash", status, &["before its result was saved"]);
        desk.expect("outboard replay saved", 1, &["crash:43: FAILED", cause, "1 of 2 verified"]);
    }
}

#[test]
fn a_failed_recording_fails_and_overwrites_nothing() {
    let desk = Desk::steps(&Compiler::cpu22());
    desk.expect("outboard record -o 'kept ' ./program fail", 7, &["recorded in kept"]);
    let kept = fs::read(desk.file("kept ")).unwrap();
    for (line, status, said) in [
        ("outboard record -o 'kept ' ./program", 1, "holds a recording already"),
        ("outboard record -o program ./program", 1, "cannot record in program"),
        ("outboard record -o new -k nothing ./program", 1, "advance:15 (not selected)"),
        ("outboard record -o new --launch 4 ./program", 1, "advance:15 (launches: 3)"),
        ("outboard record -o new -k '(' ./program", 2, "--kernel"),
        ("outboard record -o new true", 1, "no kernel was recorded"),
        ("outboard record -o new ./absent", 127, "cannot run"),
        ("OUTBOARD_RECORD=new OUTBOARD_RECORD_LAUNCH=0 outboard run ./program", 1, "a number from 1"),
        // As a full disk does, the limit makes a write fail once the first kernel is saved.
        ("trap '' XFSZ; ulimit -f 2000; outboard record -o new ./program noise", 1, "noise:50 was not saved"),
        (
            "trap '' XFSZ; ulimit -f 2000; outboard record -o new -- sh -c './program; ./program noise; true'",
            1,
            "was not saved",
        ),
    ] {
        desk.expect(line, status, &[said]);
        assert!(line.contains("sh -c") || !desk.0.path().join("new").exists(), "{line}");
    }
    assert!(fs::read(desk.file("kept ")).unwrap() == kept);
}

#[test]
fn a_device_that_is_too_small_gives_one_error() {
    let (desk, small) = (Desk::steps(&gpu()), "FAKE_CUDA_MEMORY=6M");
    desk.expect("outboard record -o saved ./program noise", 0, &[]);
    desk.expect(
        &format!("{small} outboard replay saved"),
        1,
        &["noise:50: FAILED: the recording needs", "1 of 2 verified"],
    );
    desk.expect(
        &format!("{small} outboard record -o part ./program noise"),
        134,
        &["out of memory", "advance:15"],
    );
    desk.expect("outboard replay part", 0, &["1 of 1 verified"]);
}

#[test]
fn equal_blocks_are_stored_once_and_a_bad_recording_is_refused() {
    let desk = Desk::steps(&Compiler::cpu22());
    desk.expect("outboard record -o saved -k noise ./program noise", 0, &["8.02 MiB of live data"]);
    let (path, whole) = (desk.file("saved"), fs::read(desk.file("saved")).unwrap());
    assert!(whole.len() < 9 << 19, "{} bytes", whole.len());
    desk.expect("outboard replay saved -k other", 1, &["no kernel matches; saved holds noise:50"]);
    desk.expect("outboard replay saved --teams 65 --threads 64", 1, &["4096 threads in all, not 4160"]);
    desk.expect("outboard replay .", 1, &["holds no recording"]);
    desk.expect("outboard replay program", 1, &["not a recording"]);
    desk.expect("outboard replay saved --tolerance -1", 2, &["from 0 to below 1"]);
    let changed = |at: usize, bits: u8| [&whole[..at], &[whole[at] ^ bits], &whole[at + 1..]].concat();
    for (bytes, said) in [
        (whole[..whole.len() - 1].to_vec(), "cut off"),
        (changed(whole.len() / 2, 1), "damaged"),
        (changed(8, 3), "format version 2"),
    ] {
        fs::write(&path, bytes).unwrap();
        assert!(!desk.expect("outboard replay saved", 1, &[said]).contains("verified"));
    }
}
