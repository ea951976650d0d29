//! `outboard doctor`.

mod binary;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use outboard_device::image::Target;
use outboard_runtime::{
    Entry, EntryKind, HostModule, Library, Policy, Requires, Runtime, Settings, SourceText, backends,
};

use self::binary::Binary;
use crate::run::on_outboard;

#[derive(clap::Args)]
pub struct Arguments {
    /// An executable or a shared library. It is not run.
    program: OsString,
}

/// What the dynamic loader would load, in order: each name, with its file if it finds one.
fn loaded(program: &Path, like: &Command) -> Result<Vec<(String, Option<PathBuf>)>> {
    let environment = like.get_envs().filter_map(|(name, value)| Some((name, value?)));
    let listed = Command::new("ldd")
        .arg(program)
        .envs(environment)
        .env("LC_ALL", "C")
        .output()
        .context("cannot run ldd")?;
    let entry = |line: &str| {
        let found = line.trim().rsplit_once(" (0x").map(|(found, _)| found);
        let (name, path) = match found {
            Some(found) => {
                found.split_once(" => ").map_or((found, Some(found)), |(name, path)| (name, Some(path)))
            }
            None => (line.trim().strip_suffix(" => not found")?, None),
        };
        Some((name.into(), path.map(Into::into)))
    };
    Ok(String::from_utf8_lossy(&listed.stdout).lines().filter_map(entry).collect())
}

/// The runtime whose functions the program would call.
fn runtime_among(loaded: &[(String, Option<PathBuf>)]) -> String {
    match loaded.iter().find(|(name, _)| name.contains("libomptarget.so")) {
        None => "none, since it does not link libomptarget".into(),
        Some((name, None)) => format!("none, since {name} is not found"),
        Some((_, Some(path))) => {
            let is_outboard = Binary::read(path).is_ok_and(|runtime| runtime.is_outboard);
            format!("{} ({})", if is_outboard { "Outboard" } else { "LLVM's" }, path.display())
        }
    }
}

fn library(number: usize, path: &Path, binary: &Binary) -> Library {
    let entry = |&kind| Entry { kind, address: 0, size: 0, name: c"".into(), source: SourceText::default() };
    let module = HostModule { path: path.display().to_string(), ..HostModule::default() };
    Library::new(number, module, binary.images.clone(), binary.entries.iter().flatten().map(entry).collect())
}

/// Lines about one file, and whether a device would run its kernels.
fn describe(path: &Path, binary: &Binary, runtime: &Runtime) -> (String, bool) {
    let entries = binary.entries.as_deref().unwrap_or_default();
    let count = |kind| entries.iter().filter(|entry| **entry == kind).count();
    let mut lines = vec![path.display().to_string()];
    lines.extend(binary.clang.map(|version| format!("Built by clang {version}")));
    lines.push(match binary.entries {
        Some(_) => format!(
            "Entries in the layout of {}; kernels: {}, global variables: {}",
            binary.layout,
            count(EntryKind::Kernel),
            count(EntryKind::Variable)
        ),
        None => "Its table of entries is damaged".into(),
    });
    let needs_shared = |entry: &EntryKind| matches!(entry, EntryKind::Requires(clauses) if clauses.contains(Requires::UNIFIED_SHARED_MEMORY));
    lines.extend(entries.iter().any(needs_shared).then(|| "Requires unified shared memory".into()));

    let (library, mut is_served) = (library(0, path, binary), false);
    for (index, image) in binary.images.iter().enumerate() {
        let devices: Vec<_> =
            runtime.started().filter(|context| library.image_for(context.device()) == Some(index)).collect();
        let numbers: Vec<_> = devices.iter().map(|context| context.number().to_string()).collect();
        let fate = match devices.first() {
            Some(first) => format!("runs on device {} ({})", numbers.join(", "), first.info().name),
            None => "no device here would run it".into(),
        };
        is_served |= !devices.is_empty();
        lines.push(format!("Holds {}, {} bytes: {fate}", Target::of(image), image.len()));
    }
    (lines.join("\n  "), is_served && binary.entries.is_some())
}

pub fn execute(Arguments { program }: Arguments) -> Result<ExitCode> {
    let path = which::which(&program)
        .ok()
        .filter(|_| !Path::new(&program).is_file())
        .unwrap_or_else(|| Path::new(".").join(&program).components().collect());
    let own = Binary::read(&path).with_context(|| format!("cannot examine {}", program.display()))?;
    let (plain, with_outboard) =
        (loaded(&path, &Command::new(&path))?, loaded(&path, &on_outboard(path.as_os_str(), &[])?)?);
    let needed = with_outboard
        .iter()
        .filter_map(|(_, path)| Some((path.clone()?, Binary::read(path.as_ref()?).ok()?)));
    let holders: Vec<_> = [(path.clone(), own)]
        .into_iter()
        .chain(needed)
        .filter(|(_, binary)| !binary.images.is_empty())
        .collect();

    // The runtime itself decides, as it would for the running program.
    let settings = Settings::from_environment();
    let runtime = Runtime::new(settings.clone(), backends(&settings), || Policy::Mandatory);
    let registered = holders
        .iter()
        .enumerate()
        .try_for_each(|(number, (path, binary))| runtime.register(library(number, path, binary)));
    let mut faults: Vec<String> = match registered.and_then(|()| runtime.place_construct(0)) {
        _ if holders.is_empty() => vec![
            "it holds no device image, and nor does a library that it links\nBuild it with $(outboard flags). If it opens a library as it runs, name that one.".into(),
        ],
        placed => placed.err().iter().map(ToString::to_string).collect(),
    };
    let mut text = String::new();
    for (path, binary) in &holders {
        let (lines, is_served) = describe(path, binary, &runtime);
        text += &format!("{lines}\n");
        faults.extend(
            (!is_served && faults.is_empty())
                .then(|| format!("no device can run the kernels of {}", path.display())),
        );
    }
    runtime.finish();
    let missing = with_outboard.iter().filter(|(_, path)| path.is_none());
    faults.extend(
        missing.map(|(name, _)| {
            format!("{name} is not found\nInstall it, or add its folder to LD_LIBRARY_PATH.")
        }),
    );

    text += &format!(
        "Runtime\n  Started directly: {}\n  Under 'outboard run': {}\n",
        runtime_among(&plain),
        runtime_among(&with_outboard)
    );
    text.extend(faults.iter().map(|fault| format!("Fault: {}\n", fault.replace('\n', "\n  "))));
    crate::print(text)?;
    Ok(if faults.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
