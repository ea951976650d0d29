//! `LIBOMPTARGET_PROFILE`.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use outboard_testkit::{Compiler, cuda, succeed, workspace};
use serde_json::{Value, json};
use tempfile::TempDir;

struct Traced(TempDir);

impl Traced {
    fn by(compiler: &Compiler) -> Self {
        let (folder, source) =
            (tempfile::tempdir().unwrap(), workspace().join("crates/cli/tests/programs/traced.c"));
        succeed(compiler.command(&source).args(["-O1", "-g", "-o", "traced"]).current_dir(&folder)).unwrap();
        Self(folder)
    }

    fn new() -> Self {
        Self::by(&Compiler::cpu22())
    }

    fn run(&self, script: &str, settings: &[(&str, &str)]) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_outboard"));
        command
            .args(["run", "sh", "-c", script])
            .current_dir(&self.0)
            .env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"));
        command
            .env("LIBOMPTARGET_PROFILE", " \"a run.json\"\r")
            .envs(settings.iter().copied())
            .output()
            .unwrap()
    }

    fn files(&self) -> BTreeSet<PathBuf> {
        let paths = self.0.path().read_dir().unwrap().map(|entry| entry.unwrap().path());
        paths.filter(|path| path.extension().is_some_and(|extension| extension == "json")).collect()
    }

    fn events(&self) -> Vec<Value> {
        read(&self.0.path().join("a run.json"))
    }
}

fn read(path: &Path) -> Vec<Value> {
    let mut trace: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    serde_json::from_value(trace["traceEvents"].take()).unwrap()
}

fn of<'a>(events: &'a [Value], category: &str) -> Vec<&'a Value> {
    events.iter().filter(|event| event["cat"] == category).collect()
}

fn nanoseconds(event: &Value) -> std::ops::Range<i64> {
    let [start, length] = ["ts", "dur"].map(|key| (event[key].as_f64().unwrap() * 1e3).round() as i64);
    start..start + length
}

fn check_steps(events: &[Value], track: &str) {
    let (construct, kernel, transfers) =
        (of(events, "construct")[0], of(events, "kernel")[0], of(events, "transfer"));
    assert!(construct["args"]["source"].as_str().unwrap().ends_with("traced.c:12:1"), "{construct}");
    assert_eq!(
        [&transfers[0]["name"], &transfers[1]["name"]],
        ["pressure to device", "pressure from device"]
    );
    assert_eq!(
        [&transfers[0]["args"]["variable"], &transfers[0]["args"]["bytes"]],
        [&json!("pressure"), &json!(800)]
    );
    assert_eq!(["teams_asked", "threads_asked", "teams"].map(|key| &kernel["args"][key]), [2, 32, 2]);
    assert!((1..=32).contains(&kernel["args"]["threads"].as_u64().unwrap()));
    let [outer, steps @ ..] = [construct, transfers[0], kernel, transfers[1]].map(nanoseconds);
    assert!(
        [outer.start]
            .into_iter()
            .chain(steps.iter().flat_map(|step| [step.start, step.end]))
            .chain([outer.end])
            .is_sorted()
    );
    let copy = of(events, "routine")[1];
    assert_eq!([&copy["name"], &copy["args"]["source"]], ["omp_target_memcpy", "traced.c:28"]);

    let device = of(events, "track").into_iter().find(|event| event["args"]["name"] == track).unwrap();
    let on_device = of(events, "device");
    assert!(on_device.len() == 4 && on_device.iter().all(|event| event["tid"] == device["tid"]));
    assert_eq!(&on_device[1]["dur"], kernel["args"].get("busy").unwrap_or(&kernel["dur"]));
}

#[test]
fn a_construct_has_its_transfers_and_its_kernel_beneath_it() {
    let traced = Traced::new();
    assert!(traced.run("./traced steps", &[]).status.success());
    check_steps(&traced.events(), "device 0 (cpu)");
}

#[test]
fn a_gpu_s_track_has_the_times_of_its_own_clock() {
    let traced = Traced::by(&Compiler::nvidia(cuda::Release::Cuda13, &[90]).unwrap());
    let driver = cuda::test_driver().unwrap();
    assert!(traced.run("./traced steps", &[("LD_LIBRARY_PATH", driver.to_str().unwrap())]).status.success());
    let events = traced.events();
    check_steps(&events, "device 0 (cuda)");
    assert!(of(&events, "kernel")[0]["args"]["busy"].is_number());
}

#[test]
fn no_event_of_any_thread_is_dropped_and_none_overlap_on_a_device_s_track() {
    let traced = Traced::new();
    assert!(traced.run("./traced threads 9000", &[]).status.success());
    let events = traced.events();
    assert_eq!(
        ["construct", "kernel", "transfer", "device"].map(|category| of(&events, category).len()),
        [9000, 9000, 18000, 27000]
    );
    assert_eq!(
        of(&events, "construct").iter().map(|event| event["tid"].as_u64()).collect::<BTreeSet<_>>().len(),
        3
    );
    let mut spans: Vec<_> =
        of(&events, "device").into_iter().map(|event| (event["tid"].as_u64(), nanoseconds(event))).collect();
    spans.sort_by_key(|(track, span)| (*track, span.start, span.end));
    assert!(spans.is_sorted_by(|(a, first), (b, second)| a != b || first.end <= second.start));
}

#[test]
fn a_crash_leaves_all_that_happened_and_the_construct_that_was_under_way() {
    let traced = Traced::new();
    for (way, signal, unfinished) in [("fault", 11, 1), ("error", 6, 1), ("kill", 9, 0)] {
        assert_eq!(traced.run(&format!("exec ./traced {way} 1000"), &[]).status.signal(), Some(signal));
        let events = traced.events();
        let open = events.iter().filter(|event| event["args"]["unfinished"] == true).count();
        assert_eq!((of(&events, "kernel").len(), open), (1000, unfinished), "{way}");
    }
}

#[test]
fn ranks_and_forked_children_have_files_of_their_own() {
    let traced = Traced::new();
    let ranks = "SLURM_PROCID=0 ./traced plain 3 && SLURM_PROCID=0 OMPI_COMM_WORLD_RANK=2 ./traced fork 5";
    assert!(traced.run(ranks, &[]).status.success());
    let files = traced.files();
    assert_eq!(
        files.iter().map(|path| of(&read(path), "kernel").len()).collect::<Vec<_>>(),
        [3, 5, 1],
        "{files:?}"
    );
    assert!(files.contains(&traced.0.path().join("a run.rank2.json")));
}

#[test]
fn a_file_that_cannot_be_written_is_named_and_the_program_goes_on() {
    let traced = Traced::new();
    let said = |script, settings| {
        let output = traced.run(script, settings);
        assert!(output.status.success());
        String::from_utf8(output.stderr).unwrap()
    };
    assert!(
        said("./traced plain", &[("LIBOMPTARGET_PROFILE", "absent/a.json")])
            .contains("absent/a.json: No such file")
    );
    assert!(
        said("mkfifo pipe && ./traced plain", &[("LIBOMPTARGET_PROFILE", "pipe")])
            .contains("not a plain file")
    );
    assert!(said("ulimit -f 4000 && ./traced plain 100000", &[]).contains("the profile ends here"));
    assert!(of(&traced.events(), "kernel").len() > 100);
}
