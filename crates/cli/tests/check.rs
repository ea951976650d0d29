//! `outboard check` on the programs in `tests/cases/check`.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use outboard_testkit::{Case, Compiler, Runner, workspace};
use serde_json::{Value, json};
use tempfile::TempDir;

const OUTBOARD: &str = env!("CARGO_BIN_EXE_outboard");
const CACHE: &str = env!("CARGO_TARGET_TMPDIR");

/// Builds and checks each case of the folder whose file name is wanted.
fn cases_pass(folder: &str, compiler: &Compiler, is_wanted: impl Fn(&str) -> bool) -> Result<()> {
    let runner = Runner {
        prefix: [OUTBOARD, "check", "--"].map(Into::into).into(),
        environment: vec![("XDG_CACHE_HOME".into(), CACHE.into())],
        seconds: 120,
    };
    let mut cases = Case::all_in(&workspace().join("tests/cases").join(folder))?;
    cases.retain(|case| is_wanted(&case.source.file_name().unwrap_or_default().to_string_lossy()));
    ensure!(!cases.is_empty(), "no case is wanted");
    cases.iter().try_for_each(|case| {
        let folder = tempfile::tempdir()?;
        case.build(compiler, folder.path())
            .and_then(|()| case.check(&runner, folder.path()))
            .context(case.name())
    })
}

#[test]
fn correct_programs_get_no_error() -> Result<()> {
    cases_pass("check", &Compiler::cpu22(), |name| name.starts_with("clean_"))
}

#[test]
fn bugs_are_reported_with_their_cause() -> Result<()> {
    cases_pass("check", &Compiler::cpu22(), |name| !name.starts_with("clean_") && !name.ends_with(".f90"))
}

#[test]
fn fortran_is_checked() -> Result<()> {
    let compiler = Compiler::with_devlib(Path::new(OUTBOARD), Path::new(CACHE), &["cpu"])?;
    cases_pass("check", &compiler, |name| name.ends_with(".f90"))
}

#[test]
fn clang_19_is_checked() -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let wanted = ["clean_idioms.cpp", "clean_mapper.c", "unmapped_pointer.c", "stale_device_copy.c"];
    cases_pass("check", &Compiler::cpu19(scratch.path())?, |name| wanted.contains(&name))
}

#[test]
fn unusual_lives_of_a_program_go_as_they_do_unchecked() -> Result<()> {
    let wanted = [
        "dlclose_forgets",
        "exit_while_kernel_runs",
        "offload_resumes",
        "memcpy_between",
        "open_library_offloads",
    ];
    cases_pass("runtime", &Compiler::cpu22(), |name| wanted.iter().any(|start| name.starts_with(start)))
}

fn build(name: &str) -> Result<TempDir> {
    let folder = tempfile::tempdir()?;
    Case::read(&workspace().join("tests/cases/check").join(name))?
        .build(&Compiler::cpu22(), folder.path())?;
    Ok(folder)
}

fn check(folder: &TempDir, arguments: &[&str]) -> Command {
    let mut command = Command::new(OUTBOARD);
    command.arg("check").args(arguments).current_dir(folder);
    command.env("XDG_CACHE_HOME", CACHE).env("TMPDIR", folder.path());
    command
}

fn findings(folder: &TempDir, program: &[&str]) -> Result<(Output, Value)> {
    let output = check(folder, &["--json", "findings.json", "--"]).args(program).output()?;
    let mut report: Value = serde_json::from_slice(&std::fs::read(folder.path().join("findings.json"))?)?;
    Ok((output, report["findings"].take()))
}

#[test]
fn json_has_each_finding_once_with_its_count_over_all_processes() -> Result<()> {
    let (output, findings) =
        findings(&build("missing_update_from.c")?, &["sh", "-c", "./case; ./case; exit 0"])?;
    let [finding] = &findings.as_array().context("a list")?[..] else { panic!("{findings:#}") };
    let facts =
        ["/severity", "/kind", "/variable", "/construct/line", "/access/line", "/access/function", "/count"];
    let facts = json!(facts.map(|path| finding.pointer(path)));
    assert_eq!(facts, json!(["error", "stale-on-host", "residual[:N]", 13, 15, "main", 6]));
    assert_eq!(output.status.code(), Some(1));
    Ok(())
}

#[test]
fn json_has_what_the_runtime_refuses() -> Result<()> {
    let (_, findings) = findings(&build("section_extends_mapping.c")?, &["./case"])?;
    assert_eq!(json!([findings[0]["kind"], findings[0]["variable"]]), json!(["refused", "porosity[:N]"]));
    Ok(())
}

#[test]
fn notes_leave_the_status_alone() -> Result<()> {
    let folder = build("clean_scratch.c")?;
    for (program, status, kind) in [("./case", 0, "never-copied-back"), ("false", 1, "unchecked")] {
        let (output, findings) = findings(&folder, &[program])?;
        assert_eq!(json!([findings[0]["severity"], findings[0]["kind"]]), json!(["note", kind]));
        assert_eq!(output.status.code(), Some(status));
        assert!(!String::from_utf8(output.stderr)?.contains("error"));
    }
    let output = check(&folder, &["--json", "no/such/file", "--", "./case"]).output()?;
    assert!(
        !output.status.success() && String::from_utf8(output.stderr)?.contains("cannot write no/such/file")
    );
    Ok(())
}

#[test]
fn a_full_disk_loses_no_finding_and_a_lack_of_addresses_is_named() -> Result<()> {
    let folder = build("dropped_result.c")?;
    let lists_files = "./case > /dev/null; find $OUTBOARD_CHECK -type f";
    let output = check(&folder, &["--json", "/dev/full", "sh", "-c", lists_files]).output()?;
    let said = String::from_utf8(output.stderr)?;
    assert!(said.contains("check: 1 error") && said.contains("/dev/full: No space left"), "{said}");
    assert_eq!((output.status.code(), &*output.stdout), (Some(1), &b""[..]));

    let (output, findings) = findings(&folder, &["sh", "-c", "ulimit -v 4000000; ./case"])?;
    assert!(!output.status.success() && String::from_utf8(output.stderr)?.contains("Lift any 'ulimit -v'"));
    assert_eq!(findings[0]["kind"], "unchecked");
    Ok(())
}

#[test]
fn kernels_print_and_end_the_program_as_they_do_unchecked_and_no_worker_is_left() -> Result<()> {
    let folder = build("clean_output_order.c")?;
    let endings = [
        ("status", 3, "host 0\nkernel 0\nhost 1\nkernel 1\n"),
        ("exit", 42, "host 0\nkernel 0\n"),
        ("assert", 134, "host 0\n"),
    ];
    for (ending, status, printed) in endings {
        let output = check(&folder, &["--", "./case", ending]).output()?;
        assert_eq!((output.status.code(), &*String::from_utf8(output.stdout)?), (Some(status), printed));
    }
    for is_program_killed in [true, false] {
        let mut command = check(&folder, &["--", "./case", "never"])
            .stderr(Stdio::piped())
            .stdout(Stdio::null())
            .spawn()?;
        let (mut said, mut line) = (BufReader::new(command.stderr.take().context("piped")?), String::new());
        said.read_line(&mut line)?;
        let processes: Vec<i32> = line.split_whitespace().map(str::parse).collect::<Result<_, _>>()?;
        // SAFETY: neither process can have ended, since the kernel never does.
        unsafe {
            libc::kill(if is_program_killed { processes[0] } else { command.id() as i32 }, libc::SIGKILL)
        };
        command.wait()?;
        // An orphan that has ended may never be waited for, but it has no program.
        let is_running = |process| std::fs::read_link(format!("/proc/{process}/exe")).is_ok();
        assert!(!is_program_killed || !is_running(&processes[1]));
        let start = Instant::now();
        while processes.iter().any(is_running) {
            ensure!(start.elapsed() < Duration::from_secs(60), "a process has outlived the command");
            std::thread::sleep(Duration::from_millis(10));
        }
    }
    Ok(())
}
