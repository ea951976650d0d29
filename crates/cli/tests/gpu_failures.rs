//! Fails a GPU driver's calls in turn. Each run must end with the right answer or one clear error, and leave nothing.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use outboard_testkit::{Compiler, Runner, cuda, hsa, succeed, workspace};

const CACHE: &str = env!("CARGO_TARGET_TMPDIR");

/// The program's scenes, each with the `LIBOMPTARGET_INFO` to run it with. An observer has batches timed.
const SCENES: [(&str, &str); 7] = [
    ("start_and_exit", "0"),
    ("regions", "0"),
    ("regions", "16"),
    ("large_maps", "0"),
    ("routines", "0"),
    ("deferred", "0"),
    ("interop", "0"),
];

static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
    let (outboard, program) = (env!("CARGO_BIN_EXE_outboard"), Path::new(CACHE).join("failing-driver"));
    let compiler = Compiler::with_devlib(outboard.as_ref(), CACHE.as_ref(), &["gfx90a", "sm_90"]).unwrap();
    let mut command = compiler.command(&workspace().join("crates/cli/tests/programs/failing_driver.cpp"));
    succeed(command.args(["-O2", "-w", "-fopenmp-version=52", "-o"]).arg(&program)).unwrap();
    program
});

struct Driver {
    folder: PathBuf,
    file: &'static str,
    /// As in `FAKE_CUDA_LOG`.
    name: &'static str,
    /// A status that says nothing, and its name.
    unknown: (u32, &'static str),
    out_of_memory: u32,
    /// Parts of the names of calls: those that can run out of memory, those that have no status, and those that
    /// give something back or lead up to that.
    allocating: &'static [&'static str],
    unfailing: &'static [&'static str],
    releasing: &'static [&'static str],
    /// The counters of what a hard pause gives back.
    resources: &'static [&'static str],
}

fn cuda() -> Driver {
    Driver {
        folder: cuda::test_driver().unwrap(),
        file: "libcuda.so.1",
        name: "CUDA",
        unknown: (999, "CUDA_ERROR_UNKNOWN"),
        out_of_memory: 2,
        allocating: &["Alloc", "Create", "cuModuleLoad", "cuModuleGet", "cuLaunch", "Retain"],
        unfailing: &[],
        releasing: &["Free", "Destroy", "Unload", "Unregister"],
        resources: &[
            "device_allocations",
            "pinned_allocations",
            "registered_ranges",
            "modules",
            "streams",
            "events",
        ],
    }
}

fn hsa() -> Driver {
    Driver {
        folder: hsa::test_driver().unwrap(),
        file: "libhsa-runtime64.so.1",
        name: "HSA",
        unknown: (0x1000, "HSA_STATUS_ERROR"),
        out_of_memory: 0x1008,
        allocating: &["_allocate", "_create", "_load_agent", "_freeze", "_allow_access"],
        unfailing: &["_store_", "_wait_", "_index_", "signal_load"],
        releasing: &["_free", "_destroy", "_unlock"],
        resources: &[
            "device_allocations",
            "pinned_allocations",
            "locks",
            "executables",
            "readers",
            "queues",
            "signals",
        ],
    }
}

fn is_among(parts: &[&str], call: &str) -> bool {
    parts.iter().any(|part| call.contains(part))
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Failure {
    Once,
    /// This call and every later one.
    Lasting,
    OutOfMemory,
    /// Every later call of the same function too.
    MemoryStaysFull,
}

struct Run {
    status: std::process::ExitStatus,
    printed: String,
    said: String,
    /// The function of each call, or `injected` after one that was failed.
    calls: Vec<String>,
    report: String,
}

impl Driver {
    fn run(&self, (scene, info): (&str, &str), failure: &str) -> Result<Run> {
        let (folder, setting) = (tempfile::tempdir()?, |name| format!("FAKE_{}_{name}", self.name));
        let runner = Runner { seconds: 30, ..Runner::default() };
        let mut command = runner.command();
        let counter = format!("fake_{}_call_count", self.name.to_lowercase());
        command.arg(&*PROGRAM).args([self.file, &counter, scene]).current_dir(&folder);
        command.env("LD_LIBRARY_PATH", &self.folder).env("LIBOMPTARGET_INFO", info);
        command.env("LIBOMP_NUM_HIDDEN_HELPER_THREADS", "2").env("KMP_BLOCKTIME", "0");
        let settings = [("FAIL", failure), ("GPUS", "2"), ("LOG", "log"), ("REPORT", "report")];
        let output = command.envs(settings.map(|(name, value)| (setting(name), value))).output()?;
        let read = |name| std::fs::read_to_string(folder.path().join(name)).unwrap_or_default();
        let call = |line: &str| match line.split(' ').collect::<Vec<_>>()[1..] {
            ["#", word @ "injected", ..] => Some(word.into()),
            ["#", ..] | [] => None,
            [function, ..] => Some(function.into()),
        };
        Ok(Run {
            status: output.status,
            printed: String::from_utf8(output.stdout)?,
            said: String::from_utf8(output.stderr)?,
            calls: read("log").lines().filter_map(call).collect(),
            report: read("report"),
        })
    }

    fn judge(&self, scene: &str, failure: Failure, run: &Run) -> Result<()> {
        let (errors, refusals) =
            (run.said.matches("outboard: error").count(), run.printed.matches("refused").count());
        let has_aborted = run.status.signal() == Some(libc::SIGABRT);
        ensure!(has_aborted || matches!(run.status.code(), Some(0 | 2)), "it ends with {}", run.status);
        ensure!(!run.said.contains("fake-"), "it misuses the driver");
        // A device's destructors run when the status is settled.
        let at_exit = run.said.matches("outboard: error: at exit").count().min(1);
        // An allocating routine's null needs no more words.
        let is_null =
            failure == Failure::MemoryStaysFull && errors == at_exit && run.status.code() == Some(2);
        ensure!(
            is_null || errors == refusals + usize::from(has_aborted) + at_exit,
            "it has {errors} messages"
        );
        let cause = match failure {
            Failure::Once => self.unknown.1,
            // Not even the status's name can be had.
            Failure::Lasting => "",
            Failure::OutOfMemory | Failure::MemoryStaysFull => "out of memory",
        };
        ensure!(errors == 0 || run.said.contains(cause), "it does not say '{cause}'");
        if cause == "out of memory" {
            ensure!(!is_among(&["bad address", "Rebuild"], &run.said), "its advice is wrong");
        }
        if failure == Failure::OutOfMemory && errors > 0 && scene != "interop" {
            ensure!(run.said.contains("results were being fetched"), "it does not try again");
        }
        // What the driver has refused to take back is no leak.
        let failed = run.calls.iter().position(|call| call == "injected").unwrap_or(1) - 1;
        let mut after =
            run.calls[failed..].iter().filter(|call| !is_among(&["injected", "cuGetError"], call));
        let was_release =
            after.next().is_some_and(|call| is_among(self.releasing, call) || call == "cuCtxPushCurrent");
        if run.status.success() && failure != Failure::Lasting && scene != "start_and_exit" && !was_release {
            for resource in self.resources {
                ensure!(
                    run.report.lines().any(|line| line == format!("{resource} 0")),
                    "it leaves {resource}"
                );
            }
        }
        Ok(())
    }

    /// Without `is_whole`, each function fails in each way only in the first scene that calls it, and in `routines`.
    fn sweep(&self, is_whole: bool) {
        let (mut seen, mut faults, mut runs) = (BTreeSet::new(), Vec::new(), 0);
        for scene in SCENES {
            let sound = self.run(scene, "").unwrap();
            assert!(
                sound.status.success() && !sound.said.contains("error"),
                "{scene:?}: {}{}",
                sound.printed,
                sound.said
            );
            let first: usize = sound.printed.trim().strip_prefix("from ").unwrap().parse().unwrap();
            for (index, call) in sound.calls.iter().enumerate().skip(first) {
                let is_new = seen.insert((scene.0 == "routines", call.clone()));
                if is_among(self.unfailing, call) || !(is_whole || is_new) {
                    continue;
                }
                let nth = sound.calls[..=index].iter().filter(|other| *other == call).count();
                let (unknown, full) = (self.unknown.0, self.out_of_memory);
                let failures = [
                    (Failure::Once, format!("{call}:{nth}:{unknown}")),
                    (Failure::Lasting, format!("*:{}+:{unknown}", index + 1)),
                    (Failure::OutOfMemory, format!("{call}:{nth}:{full}")),
                    (Failure::MemoryStaysFull, format!("{call}:{nth}+:{full}")),
                ];
                for (failure, text) in &failures[..if is_among(self.allocating, call) { 4 } else { 2 }] {
                    let verdict = self.run(scene, text).and_then(|run| {
                        self.judge(scene.0, *failure, &run)
                            .with_context(|| format!("{}{}", run.printed, run.said))
                    });
                    faults.extend(verdict.err().map(|error| format!("{scene:?} with {text}: {error:#}")));
                    runs += 1;
                }
            }
        }
        println!("{}: {runs} runs", self.name);
        assert!(runs > 100 && faults.is_empty(), "{} of {runs} runs:\n{}", faults.len(), faults.join("\n\n"));
    }
}

#[test]
fn each_function_of_cuda_fails() {
    cuda().sweep(false);
}

#[test]
fn each_function_of_hsa_fails() {
    hsa().sweep(false);
}

#[test]
#[ignore = "thousands of runs"]
fn each_call_of_cuda_fails() {
    cuda().sweep(true);
}

#[test]
#[ignore = "thousands of runs"]
fn each_call_of_hsa_fails() {
    hsa().sweep(true);
}
