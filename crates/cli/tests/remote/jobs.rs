//! How jobs start and end, and the commands that work in them.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use libtest_mimic::Trial;
use outboard_mpi::Abi;
use outboard_testkit::mpi::{Medium, Mpi};
use outboard_testkit::{Compiler, succeed, workspace};
use serde_json::Value;

use crate::{CACHE, OUTBOARD, runner, trial};

const EXAMPLE: &str = "examples/cluster.c";

pub struct Outcome {
    pub code: i32,
    pub output: String,
    pub errors: String,
}

impl Outcome {
    pub fn of(command: &mut Command) -> Result<Self> {
        let output = command.output()?;
        let [output_text, errors] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into());
        let code = output.status.code().filter(|code| ![124, 137].contains(code));
        Ok(Self { code: code.with_context(|| format!("it hung\n{errors}"))?, output: output_text, errors })
    }

    fn says(&self, text: &str) -> Result<()> {
        ensure!(
            self.errors.contains(text) || self.output.contains(text),
            "no {text:?} in\n{}{}",
            self.output,
            self.errors
        );
        Ok(())
    }

    pub fn ends(self, succeeds: bool, text: &str) -> Result<Self> {
        ensure!((self.code == 0) == succeeds, "exit {}\n{}{}", self.code, self.output, self.errors);
        self.says(text).map(|()| self)
    }
}

pub fn source(name: &str) -> PathBuf {
    workspace().join(if name.contains('/') { "" } else { "crates/cli/tests/remote/programs" }).join(name)
}

fn built(folder: &Path, name: &str, flags: &[&str]) -> Result<PathBuf> {
    let program = folder.join("program");
    succeed(
        Compiler::cpu22().command(&source(name)).args(["-O1", "-g", "-lm", "-o"]).arg(&program).args(flags),
    )?;
    Ok(program)
}

fn built_with_mpi(mpi: Mpi, folder: &Path, name: &str, flags: &[&str]) -> Result<PathBuf> {
    let output = folder.join(name).with_extension("");
    succeed(mpi.compiler().arg(source(name)).args(flags).arg("-o").arg(&output)).map(|_| output)
}

fn job(mpi: Mpi, verb: &[&str], workers: usize) -> Command {
    runner(mpi, Medium::SharedMemory, verb, workers).command()
}

/// The launcher with these words, in which `outboard` stands for the built command.
fn launch(mpi: Mpi, words: &str, folder: &Path) -> Command {
    let mut runner = runner(mpi, Medium::SharedMemory, &[], 0);
    let words = words.split(' ').map(|word| if word == "outboard" { OUTBOARD } else { word });
    runner.prefix = [mpi.launcher().into()].into_iter().chain(words.map(Into::into)).collect();
    let mut command = runner.command();
    command.current_dir(folder);
    command
}

fn the_interface_is_as_in_its_header(mpi: Mpi, folder: &Path) -> Result<()> {
    let abi = if mpi == Mpi::Open { Abi::OPEN_MPI } else { Abi::MPICH };
    let handles = match mpi {
        Mpi::Open => {
            "MPI_COMM_WORLD == (void *)&ompi_mpi_comm_world && MPI_BYTE == (void *)&ompi_mpi_byte".into()
        }
        Mpi::Mpich => format!("MPI_COMM_WORLD == {} && MPI_BYTE == {}", Abi::MPICH_WORLD, Abi::MPICH_BYTE),
    };
    let claims = format!(
        "-DCLAIMS={handles} && MPI_ANY_SOURCE == {} && MPI_ANY_TAG == {} && MPI_THREAD_SERIALIZED == {} \
         && offsetof(MPI_Status, MPI_SOURCE) == 4 * {} && offsetof(MPI_Status, MPI_TAG) == 4 * {} \
         && sizeof(MPI_Status) <= {} && sizeof(MPI_Request) <= 8 && sizeof(MPI_Comm) <= 8",
        abi.any_source,
        Abi::ANY_TAG,
        Abi::THREAD_SERIALIZED,
        abi.source_field,
        abi.tag_field,
        Abi::STATUS_BYTES
    );
    succeed(&mut Command::new(built_with_mpi(mpi, folder, "claims.c", &[&claims])?)).map(drop)
}

fn the_example_verifies(mpi: Mpi, folder: &Path) -> Result<()> {
    let program = built(folder, EXAMPLE, &[])?;
    Outcome::of(job(mpi, &["run"], 3).arg(&program))?.ends(true, "on 3 devices")?;
    Outcome::of(job(mpi, &["run", "--with-local"], 1).arg(program))?.ends(true, "on 5 devices").map(drop)
}

fn the_example_verifies_between_network_namespaces(mpi: Mpi, folder: &Path) -> Result<()> {
    let mut command = Command::new("timeout");
    command
        .args(["120", "unshare", "--map-root-user", "--net", "--mount", "sh"])
        .arg(source("namespaces.sh"));
    command.arg(OUTBOARD).arg(built(folder, EXAMPLE, &[])?).envs(mpi.environment(Medium::Loopback));
    let outcome = Outcome::of(command.env("XDG_CACHE_HOME", CACHE))?.ends(true, "on 2 devices")?;
    outcome.says("CPU-0 of rank 2 on node3")
}

fn a_small_region_is_one_message_each_way(mpi: Mpi, folder: &Path) -> Result<()> {
    let counter = built_with_mpi(mpi, folder, "counter.c", &["-shared", "-fPIC"])?;
    let mut command = job(mpi, &["run"], 2);
    Outcome::of(command.arg(built(folder, "counted.c", &[])?).env("OUTBOARD_MPI", counter))?
        .ends(true, "")
        .map(drop)
}

fn a_signal_handler_hangs_no_job(mpi: Mpi, folder: &Path) -> Result<()> {
    let counter = built_with_mpi(mpi, folder, "counter.c", &["-shared", "-fPIC"])?;
    let program = built(folder, "interrupted.c", &[])?;
    for (way, text) in [("exit", "ended the program inside MPI"), ("update", "a signal handler")] {
        Outcome::of(job(mpi, &["run"], 1).arg(&program).arg(way).env("OUTBOARD_MPI", &counter))?
            .says(text)?;
    }
    Ok(())
}

fn devices_are_listed_in_rank_order(mpi: Mpi, folder: &Path) -> Result<()> {
    let words = "-n 1 outboard serve : -n 1 outboard devices --remote --json : -n 1 env OUTBOARD_CPU_DEVICES=2 outboard serve";
    let list: Value =
        serde_json::from_str(&Outcome::of(&mut launch(mpi, words, folder))?.ends(true, "")?.output)?;
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname")?;
    let cpus = list["devices"].as_array().context("no list")?.iter().filter(|device| device["kind"] == "cpu");
    let ranks: Vec<_> =
        cpus.filter(|device| device["host"] == host.trim()).map(|device| &device["rank"]).collect();
    ensure!(ranks == [0, 2, 2], "{list:#}");
    Ok(())
}

fn settings_work_as_they_are_typed(mpi: Mpi, folder: &Path) -> Result<()> {
    let program = built(folder, EXAMPLE, &[])?;
    for (library, count, devices) in
        [("", "many", "on 1 devices"), (" 'libmpich.so.12'\r", "\"3\" ", "on 3 devices")]
    {
        let mut job = job(mpi, &["run"], 1);
        job.arg(&program).env("OUTBOARD_MPI", library).env("OUTBOARD_CPU_DEVICES", count);
        Outcome::of(&mut job)?.ends(true, devices)?;
    }
    Ok(())
}

fn profile_and_record_work(mpi: Mpi, folder: &Path) -> Result<()> {
    let program = built(folder, EXAMPLE, &[])?;
    let in_folder = |verb: &[&str]| Outcome::of(job(mpi, verb, 2).arg(&program).current_dir(folder));
    in_folder(&["profile"])?.ends(true, "cluster.c:")?;
    in_folder(&["record", "--out", "saved"])?.ends(true, "recorded in saved")?;
    let mut replay = Command::new(OUTBOARD);
    Outcome::of(replay.arg("replay").arg(folder.join("saved")).env("XDG_CACHE_HOME", CACHE))?
        .ends(true, "main:")?;
    in_folder(&["check"])?.ends(false, "Check it without --remote").map(drop)
}

fn a_death_ends_the_whole_job(mpi: Mpi, folder: &Path) -> Result<()> {
    let program = built(folder, "endless.c", &[])?;
    // The program prints its own number, its parent's, and those of the workers.
    for victim in 0..4 {
        let mut job =
            job(mpi, &["run"], 2).arg(&program).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let (mut output, mut line) = (BufReader::new(job.stdout.take().context("no pipe")?), String::new());
        output.read_line(&mut line)?;
        let processes = line.split_whitespace().map(str::parse).collect::<Result<Vec<i32>, _>>()?;
        ensure!(processes.len() == 4, "it printed {line:?}");
        // SAFETY: the process is one of this job's, which goes on until then.
        unsafe { libc::kill(processes[victim], libc::SIGKILL) };
        let (start, ended) = (Instant::now(), job.wait_with_output()?);
        let said = std::io::read_to_string(output)? + &String::from_utf8_lossy(&ended.stderr);
        ensure!(!ended.status.success() && said.to_lowercase().contains("kill"), "{}: {said}", ended.status);
        let lives = |process: &i32| {
            std::fs::read(format!("/proc/{process}/cmdline")).is_ok_and(|line| !line.is_empty())
        };
        while processes.iter().any(lives) && start.elapsed() < Duration::from_secs(30) {
            std::thread::sleep(Duration::from_millis(20));
        }
        ensure!(start.elapsed() < Duration::from_secs(30), "the job outlived process {victim}");
    }
    Ok(())
}

fn a_kernel_that_crashes_is_named(mpi: Mpi, folder: &Path) -> Result<()> {
    let program = built(folder, "tests/cases/remote/faults_name_the_worker.c", &[])?;
    let outcome = Outcome::of(job(mpi, &["run"], 2).arg(program).arg("pointer"))?;
    outcome.ends(false, "the worker at rank 2 on ")?.says("SIGSEGV at 0x10; its last kernel was main:")
}

fn a_program_that_never_joins_leaves_no_worker_waiting(mpi: Mpi, folder: &Path) -> Result<()> {
    Outcome::of(job(mpi, &["run"], 1).arg("true"))?.ends(true, "no worker was used")?;
    ensure!(
        Outcome::of(job(mpi, &["run"], 1).arg("./absent"))?.ends(false, "cannot run ./absent")?.code == 127
    );
    let mut twice = job(mpi, &["run"], 1);
    twice.args(["sh", "-c", r#""$0" && "$0""#]).arg(built(folder, EXAMPLE, &[])?);
    Outcome::of(&mut twice)?.ends(false, "has taken the job's workers")?.says("which is right")
}

fn a_program_that_uses_mpi_is_refused(mpi: Mpi, folder: &Path) -> Result<()> {
    let library = built_with_mpi(mpi, folder, "barrier.c", &["-shared", "-fPIC"])?;
    let library = library.to_str().context("not text")?;
    for flags in [&["-Wl,--no-as-needed", library][..], &[]] {
        let program = built(folder, "opens.c", flags)?;
        Outcome::of(job(mpi, &["run"], 1).arg(program).arg(library))?
            .ends(false, "the program uses MPI itself")?;
    }
    Ok(())
}

fn a_job_that_cannot_work_is_refused(mpi: Mpi, folder: &Path) -> Result<()> {
    built(folder, EXAMPLE, &[])?;
    built_with_mpi(mpi, folder, "elder.c", &[])?;
    for (words, reason) in [
        (
            "-n 1 outboard run --remote ./program : -n 1 ./elder",
            "the worker at rank 1 on elsewhere is Outboard 0.0.1",
        ),
        ("-n 1 outboard run --remote ./program", "has no workers"),
        ("-n 2 outboard run --remote ./program : -n 1 outboard serve", "both run a program"),
        ("-n 2 outboard serve", "workers but no program"),
        ("-n 1 env OUTBOARD_MPI=libm.so.6 outboard serve", "neither Open MPI's interface nor MPICH's"),
    ] {
        Outcome::of(&mut launch(mpi, words, folder))?.ends(false, reason)?;
    }
    for words in [&["serve"][..], &["run", "--remote", "true"], &["devices", "--remote"]] {
        Outcome::of(
            Command::new(OUTBOARD).args(words).env("XDG_CACHE_HOME", CACHE).env("OUTBOARD_MPI", " "),
        )?
        .ends(false, "not started by an MPI launcher")?;
    }
    Ok(())
}

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    macro_rules! add {
        ($mpis:expr => $($test:ident)*) => {$(
            trials.extend($mpis.map(|mpi| trial(format!("{}::{}", mpi.name(), stringify!($test)), move |folder| $test(mpi, folder))));
        )*};
    }
    add!(Mpi::BOTH =>
        the_interface_is_as_in_its_header
        the_example_verifies
        devices_are_listed_in_rank_order
        a_death_ends_the_whole_job
        a_program_that_never_joins_leaves_no_worker_waiting
    );
    add!([Mpi::Mpich] => a_kernel_that_crashes_is_named a_small_region_is_one_message_each_way profile_and_record_work);
    add!([Mpi::Mpich] => a_job_that_cannot_work_is_refused settings_work_as_they_are_typed a_signal_handler_hangs_no_job);
    add!([Mpi::Open] => a_program_that_uses_mpi_is_refused);
    let may_unshare = succeed(Command::new("unshare").args(["--map-root-user", "--net", "true"])).is_ok();
    add!([Mpi::Mpich] => the_example_verifies_between_network_namespaces);
    let last = trials.pop().map(|trial| trial.with_ignored_flag(!may_unshare));
    trials.into_iter().chain(last).collect()
}
