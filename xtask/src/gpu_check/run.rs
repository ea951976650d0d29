//! Runs an unpacked bundle.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use outboard_testkit::{Case, Runner, succeed};

use super::*;
use crate::{bench, library_path};

/// Nothing starts after these times, and nothing runs longer than `SECONDS_EACH`: 8 minutes in all.
const CASES_END: Duration = Duration::from_secs(150);
const BENCHMARK_END: Duration = Duration::from_secs(420);
const SECONDS_EACH: u32 = 50;

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, hide = true)]
    bundle: PathBuf,
    /// The results file.
    #[arg(default_value = "gpu-check.txt")]
    results: PathBuf,
}

struct Check {
    root: PathBuf,
    /// Holds the driver under the name that LLVM's runtime opens, which only a toolkit installs.
    links: tempfile::TempDir,
    /// Whether the machine's own C and C++ libraries are recent enough. If so they are used, since
    /// ROCm may have been built for them.
    is_recent: bool,
    results: File,
    started: Instant,
    failures: usize,
}

/// The folders of built programs that suit the GPU.
struct Programs {
    usual: PathBuf,
    /// Those with Outboard's device library, if the usual ones have LLVM's and the driver can load them.
    with_devlib: Option<PathBuf>,
}

impl Check {
    fn say(&mut self, line: impl std::fmt::Display) -> Result<()> {
        println!("{line}");
        Ok(writeln!(self.results, "{line}")?)
    }

    /// The words that start a program on one of the runtimes.
    fn prefix(&self, runtime: &str) -> Vec<OsString> {
        let own = [self.root.join(runtime), self.root.join("lib"), self.links.path().into()];
        if self.is_recent {
            let mut setting = OsString::from("LD_LIBRARY_PATH=");
            setting.push(library_path(own).unwrap_or_default());
            return vec!["env".into(), setting];
        }
        let path = library_path(own.into_iter().chain([self.root.join("system")])).unwrap_or_default();
        vec![self.root.join(LOADER).into(), "--library-path".into(), path]
    }

    fn command(&self, runtime: &str, program: &Path) -> Command {
        let mut command = Command::new("timeout");
        command.args(["-k", "1", &SECONDS_EACH.to_string()]).args(self.prefix(runtime)).arg(program);
        command
    }

    /// Lists the devices, and finds the driver's file from the loader's account of that run.
    fn devices(&mut self) -> Result<String> {
        let output =
            succeed(self.command("outboard", &self.root.join("outboard/outboard")).arg("devices").envs([
                ("OUTBOARD_CPU_DEVICES", "0"),
                ("HSA_XNACK", "1"),
                ("LD_DEBUG", "libs"),
            ]))?;
        let (listed, account) = (String::from_utf8(output.stdout)?, String::from_utf8_lossy(&output.stderr));
        self.say(&listed)?;
        ensure!(listed.starts_with("Device 0"), "there is no GPU to check");
        let drivers =
            account.lines().filter_map(|line| Some(Path::new(line.split_once("calling init: ")?.1)));
        for driver in
            drivers.filter(|path| path.ends_with("libcuda.so.1") || path.ends_with("libhsa-runtime64.so.1"))
        {
            symlink(
                fs::canonicalize(driver)?,
                self.links.path().join(driver.file_stem().unwrap_or_default()),
            )?;
        }
        Ok(listed)
    }

    /// Those for the first GPU.
    fn programs(&mut self, devices: &str) -> Result<Programs> {
        let root = self.root.clone();
        if devices.lines().find(|line| line.contains("Kind:")).is_some_and(|line| line.ends_with("hsa")) {
            self.say("programs: clang 22 with Outboard's device library")?;
            return Ok(Programs { usual: root.join(AMD_WITH_DEVLIB), with_devlib: None });
        }
        let loads = |name: &&str| {
            let output = self.command("outboard", &root.join(name).join("shapes")).arg("start_time").output();
            output.is_ok_and(|output| {
                !String::from_utf8_lossy(&output.stderr).contains("needs a driver for CUDA")
            })
        };
        let names = RELEASES.map(|(_, name)| name);
        let release = names.into_iter().find(loads).context("the driver loads none of the programs")?;
        self.say(format!("programs: clang 19 with {release}"))?;
        let with_devlib = (release == names[0]).then(|| root.join(NVIDIA_WITH_DEVLIB));
        Ok(Programs { usual: root.join(release), with_devlib })
    }

    fn cases(&mut self, programs: &Programs, has_unified_memory: bool) -> Result<()> {
        let (mut passed, mut skipped) = (0, 0);
        for case in Case::all_in(&self.root.join("sources"))? {
            let environment =
                Vec::from_iter(case.needs_unified_memory().then(|| ("HSA_XNACK".into(), "1".into())));
            let runner = Runner { prefix: self.prefix("outboard"), environment, seconds: SECONDS_EACH };
            let mut folders = [&programs.usual]
                .into_iter()
                .chain(&programs.with_devlib)
                .map(|built| built.join(case.name()));
            let folder = folders.find(|folder| folder.join("case").exists()).unwrap_or_default();
            let skip = match () {
                () if folder.as_os_str().is_empty() => Some("it does not build for this GPU"),
                () if case.needs_unified_memory() && !has_unified_memory => {
                    Some("the GPU cannot reach host memory")
                }
                () if self.started.elapsed() > CASES_END => Some("time is up"),
                () => None,
            };
            match skip.map_or_else(|| Ok(case.check(&runner, &folder)), Err) {
                Ok(Ok(())) => passed += 1,
                Ok(Err(error)) => {
                    self.say(format!("FAILED {}: {error:#}", case.name())).map(|()| self.failures += 1)?
                }
                Err(reason) => {
                    self.say(format!("skipped {}: {reason}", case.name())).map(|()| skipped += 1)?
                }
            }
        }
        self.say(format!("cases: {passed} passed, {} failed, {skipped} skipped\n", self.failures))
    }

    /// A simulation's times mean nothing, so on the test driver each workload only has to run.
    fn benchmark(&mut self, programs: &Programs, is_simulated: bool) -> Result<()> {
        self.say(format!(
            "{:24}{:>14}{:>14}{:>14}{:>9}{:>9}{:>8}",
            "nanoseconds", "LLVM 22", "LLVM lean", "Outboard", "ratio", "to lean", "target"
        ))?;
        for (name, target) in bench::targets(&fs::read_to_string(self.root.join("gpu.targets"))?)? {
            let (program, workload) = name.split_once('/').context("expected program/workload")?;
            let folders = match program {
                KERNELS => [Some(&programs.usual), programs.with_devlib.as_ref()],
                _ => [Some(&programs.usual); 2],
            };
            let [Some(theirs), Some(ours)] =
                folders.map(|folder| Some(folder?.join(program)).filter(|path| path.exists()))
            else {
                self.say(format!("{workload:24}skipped: it does not build for this GPU"))?;
                continue;
            };
            let timed = bench::medians(if is_simulated { 1 } else { 3 }, |side| {
                ensure!(self.started.elapsed() < BENCHMARK_END, "time is up");
                let mut command =
                    self.command(["llvm", "llvm", "outboard"][side], [&theirs, &theirs, &ours][side]);
                command
                    .env("LIBOMPTARGET_MAP_FORCE_ATOMIC", ["1", "0", "1"][side])
                    .envs(is_simulated.then_some(("WORKLOAD_DIVISOR", "100")));
                bench::measure(&mut command, workload)
            });
            let row = match timed {
                Ok(_) if is_simulated => "right on all three; not timed on the test driver".into(),
                Ok([llvm, lean, ours]) => {
                    let verdict = if llvm / ours < target { "  short" } else { "" };
                    format!(
                        "{llvm:14.1}{lean:14.1}{ours:14.1}{:8.1}x{:8.1}x{target:7}x{verdict}",
                        llvm / ours,
                        lean / ours
                    )
                }
                Err(error) => {
                    self.failures += 1;
                    format!("FAILED: {error:#}")
                }
            };
            self.say(format!("{workload:24}{row}"))?;
        }
        Ok(())
    }
}

pub fn run(options: &Options) -> Result<()> {
    let results = File::create(&options.results).with_context(|| options.results.display().to_string())?;
    let mut list = Command::new("ldd");
    list.arg(options.bundle.join("llvm/libomptarget.so")).env("LD_LIBRARY_PATH", options.bundle.join("lib"));
    let lacks = |bytes: &[u8]| String::from_utf8_lossy(bytes).contains("not found");
    let mut check = Check {
        is_recent: succeed(&mut list).is_ok_and(|output| !lacks(&output.stdout) && !lacks(&output.stderr)),
        root: options.bundle.clone(),
        links: tempfile::tempdir()?,
        results,
        started: Instant::now(),
        failures: 0,
    };
    let devices = check.devices()?;
    let programs = check.programs(&devices)?;
    check.cases(
        &programs,
        devices.lines().any(|line| line.contains("Unified shared memory") && line.ends_with("yes")),
    )?;
    check.benchmark(&programs, devices.to_lowercase().contains("simulated"))?;
    check.say(format!("\ntook {} s", check.started.elapsed().as_secs()))?;
    ensure!(check.failures == 0, "{} failures; see {}", check.failures, options.results.display());
    Ok(())
}
