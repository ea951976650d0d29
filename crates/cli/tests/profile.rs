//! `outboard profile`.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, Output};

use outboard_testkit::{Case, Compiler, Runner, cuda, succeed, workspace};
use serde_json::{Value, json};
use tempfile::TempDir;

fn check_waste_cases(compiler: &Compiler, mut environment: Vec<(String, std::ffi::OsString)>) {
    environment.push(("XDG_CACHE_HOME".into(), env!("CARGO_TARGET_TMPDIR").into()));
    let prefix = [env!("CARGO_BIN_EXE_outboard"), "profile", "--"].map(Into::into).into();
    let (runner, folder) = (Runner { prefix, environment, seconds: 120 }, tempfile::tempdir().unwrap());
    let cases = Case::all_in(&workspace().join("tests/cases/waste")).unwrap();
    // The test driver takes too long over the large ones, and its compiler has no Fortran.
    let suits = |case: &&Case| {
        let source = std::fs::read_to_string(&case.source).unwrap();
        !compiler.is_for_gpu || !(source.contains("1 << 17") || source.starts_with('!'))
    };
    let failures = cases.iter().filter(suits).filter_map(|case| {
        let outcome = case.build(compiler, folder.path()).and_then(|()| case.check(&runner, folder.path()));
        outcome.err().map(|error| format!("{}: {error:#}\n", case.name()))
    });
    let failures: String = failures.collect();
    assert!(failures.is_empty(), "{failures}");
}

#[test]
fn waste_is_found_and_well_written_programs_have_none() {
    let [outboard, cache] = [env!("CARGO_BIN_EXE_outboard"), env!("CARGO_TARGET_TMPDIR")].map(Path::new);
    check_waste_cases(&Compiler::with_devlib(outboard, cache, &["cpu"]).unwrap(), Vec::new());
}

#[test]
fn waste_is_judged_alike_on_the_test_driver() {
    let environment = vec![
        ("LD_LIBRARY_PATH".into(), cuda::test_driver().unwrap().into()),
        ("FAKE_CUDA_GPUS".into(), "2".into()),
    ];
    check_waste_cases(&Compiler::nvidia(cuda::Release::Cuda13, &[90]).unwrap(), environment);
}

fn built(original: &str, name: &str, flags: &[&str]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
    let source = std::fs::read_to_string(workspace().join(original)).unwrap();
    std::fs::write(
        folder.path().join(name),
        source.replace("map(tofrom : temperature)", "map(tofrom : temperature) // </script><img src=x>"),
    )
    .unwrap();
    succeed(
        Compiler::cpu22().command(Path::new(name)).args(flags).args(["-O1", "-o", "p"]).current_dir(&folder),
    )
    .unwrap();
    folder
}

fn profile(folder: &TempDir, arguments: &[&str]) -> (Option<i32>, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_outboard"));
    command.arg("profile").args(arguments).env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"));
    let Output { status, stderr, .. } =
        command.env("TMPDIR", folder.path()).current_dir(folder).output().unwrap();
    assert!(
        !folder.path().read_dir().unwrap().any(|entry| entry
            .unwrap()
            .file_name()
            .to_string_lossy()
            .starts_with("outboard-"))
    );
    (status.code(), String::from_utf8(stderr).unwrap())
}

fn report(folder: &TempDir) -> Value {
    serde_json::from_slice(&std::fs::read(folder.path().join("r.json")).unwrap()).unwrap()
}

#[test]
fn the_status_is_the_program_s_and_even_a_crash_has_a_report() {
    let folder = built("crates/cli/tests/programs/traced.c", "p.c", &["-g"]);
    for (way, status, is_complete) in
        [("fail", 7, true), ("fault", 139, false), ("error", 134, false), ("term", 143, false)]
    {
        assert_eq!(profile(&folder, &["--json", "r.json", "--", "./p", way, "3"]).0, Some(status));
        let report = report(&folder);
        assert_eq!(
            [&report["time"]["kernels"]["count"], &report["is_complete"]],
            [&json!(3), &json!(is_complete)],
            "{way}"
        );
    }
    assert_eq!(profile(&folder, &["./absent"]).0, Some(127));
    assert!(profile(&folder, &["true"]).1.contains("offloaded nothing"));
    let (status, said) = profile(&folder, &["--html", "absent/r.html", "touch", "ran"]);
    assert!(
        status == Some(1)
            && said.contains("cannot write absent/r.html")
            && !folder.path().join("ran").exists()
    );
}

#[test]
fn a_full_disk_or_a_lack_of_memory_is_named_and_an_earlier_report_is_kept() {
    let folder = built("crates/cli/tests/programs/traced.c", "p.c", &["-g"]);
    let (status, said) =
        profile(&folder, &["--json", "r.json", "sh", "-c", "ulimit -f 2000; ./p plain 100000"]);
    assert!(
        status == Some(0) && said.contains("the profile ends here") && said.contains("only a part"),
        "{said}"
    );
    let earlier = report(&folder);
    assert!(earlier["is_complete"] == false && earlier["time"]["kernels"]["count"].as_u64() > Some(100));

    let (status, said) = profile(&folder, &["--json", "/dev/full", "--html", "r.html", "./p", "plain"]);
    assert!(status == Some(1) && said.contains("cannot write /dev/full: No space left"), "{said}");
    assert!(folder.path().join("r.html").exists());

    // The program leaves a long trace, and the command 4 MiB more than it has.
    let script = r#"yes '{"cat":"routine","name":"r","args":{"device":0},"pid":1,"tid":1,"ts":1.000,"ph":"X"}' |
        head -n 300000 > $OUTBOARD_PROFILE/long.json
        prlimit --pid $PPID --as=$(( $(cut -d ' ' -f 1 /proc/$PPID/statm) * 4096 + (4 << 20) ))"#;
    let (status, said) = profile(&folder, &["--json", "r.json", "sh", "-c", script]);
    assert!(status == Some(1) && said.contains("cannot read the trace: out of memory"), "{said}");
    assert_eq!(report(&folder), earlier);
}

#[test]
fn processes_add_up_and_a_program_without_names_still_has_findings() {
    let folder = built("tests/cases/waste/state_bounced.c", "p.c", &[]);
    let (_, said) =
        profile(&folder, &["--json", "r.json", "sh", "-c", "./p & LIBOMPTARGET_PROFILE=kept.json ./p; wait"]);
    assert!(
        said.contains("round trip: an unnamed item of 1048576 bytes at main (p+0x")
            && said.contains("with -g"),
        "{said}"
    );
    let report = report(&folder);
    let findings = report["findings"].as_array().unwrap();
    let trip = findings.iter().find(|finding| finding["pattern"] == "round trip").unwrap();
    assert_eq!([&report["processes"], &trip["count"], &trip["bytes"]], [2, 38, 38 << 20]);
    assert!(findings.is_sorted_by_key(|finding| -finding["saving_nanoseconds"].as_i64().unwrap()));
    assert!(folder.path().join("kept.json").exists());
}

#[test]
fn the_page_works_in_a_browser_and_awkward_names_stay_text() {
    const NAME: &str = "</script>/<img src=x> \"\u{e9}\" @@data@@ <!--.c";
    let folder = built("tests/cases/waste/state_bounced.c", NAME, &["-g"]);
    assert_eq!(profile(&folder, &["--html", "r.html", "./p", "<img src=y>"]).0, Some(0));
    let page = std::fs::read_to_string(folder.path().join("r.html")).unwrap();
    let driver = format!("<script>{{{}}}</script></body>", include_str!("programs/drive_page.js"));
    std::fs::write(folder.path().join("r.html"), page.replace("</body>", &driver)).unwrap();

    let mut browser = Command::new("chromium");
    browser.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
    ]);
    browser.args([
        "--disable-component-update",
        "--disable-sync",
        "--user-data-dir=browser",
        "--window-size=1200,800",
    ]);
    browser.args((folder.path().metadata().unwrap().uid() == 0).then_some("--no-sandbox"));
    let dumped = succeed(browser.args(["--dump-dom", "r.html"]).current_dir(&folder)).unwrap().stdout;
    let dumped = String::from_utf8(dumped).unwrap();
    let seen =
        dumped.split_once("<html lang=\"en\">").and_then(|(_, rest)| rest.split_once("</html>")).unwrap().0;
    let seen: Value = serde_json::from_str(seen).expect("the page's scripts ran to their end");

    assert!(seen["findings"].as_array().unwrap().contains(&json!("round trip: temperature")), "{seen}");
    assert!(
        seen["marked"][0].as_str().unwrap().ends_with("map(tofrom : temperature) // </script><img src=x>")
    );
    assert_eq!([&seen["command"], &seen["injected"]], [&json!("./p <img src=y>"), &json!(0)]);
    assert_eq!(
        [&seen["byBytes"], &seen["byName"]],
        [&json!(["temperature", "heating"]), &json!(["heating", "temperature"])]
    );
    assert!(seen["zoomed"] != seen["whole"] && seen["fitted"] == seen["whole"]);
    assert!(seen["tip"].as_str().unwrap().contains(NAME), "{seen}");
}
