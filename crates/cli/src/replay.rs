//! `outboard replay`.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::value_parser;
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use outboard_record::format::{Listed, Reader, Recorded, Title, files_in};
use outboard_record::recorder::Pattern;
use outboard_record::replay::{Clauses, Report, Tolerance, Trial, Verdict, candidates};
use outboard_runtime::Settings;
use outboard_symbols::kernel_title;

const DRIVER_HEAP: &str = "Blocks from the CUDA driver's malloc cannot be recorded. If the kernel keeps or uses any, \
                           build the program with 'outboard flags', whose heap can.";
const RUNS_WHEN_TUNING: u32 = 3;
/// A candidate counts as hung when it takes this many times as long as the recorded geometry, and 10 s.
const SLOWEST_CANDIDATE: u32 = 20;

#[derive(clap::Args)]
#[command(
    after_help = "A replay runs the code in the recording. Replay only what you would run as a program."
)]
pub struct Arguments {
    /// The folder that 'outboard record' wrote, or one file in it.
    #[arg(value_name = "DIR")]
    recording: PathBuf,
    /// Replay only the kernels whose name, such as 'solve:42', matches.
    #[arg(long, short, value_name = "REGEX")]
    kernel: Option<Pattern>,
    /// Launch this many teams, as num_teams would.
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i32::MAX as i64))]
    teams: Option<u32>,
    /// Give each team this many threads, as thread_limit would.
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i32::MAX as i64))]
    threads: Option<u32>,
    /// Run each kernel this many times, each from the recorded memory [default: 1, or 3 with --tune].
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    repeat: Option<u32>,
    /// Let floating-point numbers differ by this much of their size, such as 1e-12.
    #[arg(long, value_name = "RELATIVE", value_parser = fraction, allow_negative_numbers = true)]
    tolerance: Option<f64>,
    /// Apply the tolerance to floats, and not to doubles.
    #[arg(long, requires = "tolerance")]
    single: bool,
    /// Search teams and threads, and print the fastest clauses whose results match.
    #[arg(long)]
    tune: bool,
}

fn fraction(text: &str) -> Result<f64, &'static str> {
    // Fortran writes 1d-12.
    text.trim()
        .replace(['d', 'D'], "e")
        .parse()
        .ok()
        .filter(|number| (0.0..1.0).contains(number))
        .ok_or("it must be a number from 0 to below 1, such as 0.001 or 1e-12")
}

/// A reader that has gone, as `head` does, changes no verdict.
fn say(line: impl std::fmt::Display) {
    let _ = writeln!(std::io::stdout(), "{}", line.to_string().replace('\n', "\n  "));
}

pub fn execute(arguments: Arguments) -> Result<ExitCode> {
    if let Some(failure) = crate::run::restart_on_outboard()? {
        return Ok(failure);
    }
    let files = open(&arguments)?;
    let trial = Trial {
        settings: Settings::from_environment(),
        clauses: Clauses { teams: arguments.teams, threads: arguments.threads },
        runs: arguments.repeat.unwrap_or(if arguments.tune { RUNS_WHEN_TUNING } else { 1 }),
        tolerance: Tolerance { relative: arguments.tolerance.unwrap_or(0.0), is_single: arguments.single },
        seconds: None,
        is_quiet: false,
    };
    let (mut verified, mut failed, mut all) = (0, 0, 0);
    for (path, reader) in &files {
        if files.len() > 1 {
            say(format_args!("{}:", path.display()));
        }
        for listed in &reader.launches {
            let (title, recorded) = (&title(listed), &reader.recorded(listed)?);
            let outcome = if arguments.tune {
                tune(&trial, reader, title, recorded)
            } else {
                replay(&trial, reader, title, recorded)
            };
            let report = outcome.inspect_err(|error| say(format_args!("{title}: FAILED: {error:#}")));
            all += 1;
            verified += usize::from(report.as_ref().is_ok_and(Report::is_verified));
            if matches!(report, Err(_) | Ok(Report { verdict: Verdict::Differs(_), .. })) {
                failed += 1;
                if recorded.launch.uses_driver_heap {
                    say(format_args!("  {DRIVER_HEAP}"));
                }
            }
        }
    }
    say(format_args!("{verified} of {all} verified"));
    Ok(if failed > 0 { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// The files that have selected launches, with only those, once all their checksums are known to hold.
fn open(Arguments { recording, kernel, .. }: &Arguments) -> Result<Vec<(PathBuf, Reader)>> {
    let shown = recording.display();
    let paths = if recording.is_file() { Ok(vec![recording.clone()]) } else { files_in(recording) };
    let (mut files, mut titles) = (Vec::new(), BTreeSet::new());
    for path in paths.with_context(|| format!("cannot read {shown}"))? {
        let refused = || format!("cannot replay {}", path.display());
        let mut reader = Reader::open(&path).with_context(refused)?;
        titles.extend(reader.launches.iter().map(title));
        reader
            .launches
            .retain(|listed| kernel.as_ref().is_none_or(|kernel| kernel.selects(&listed.title.kernel)));
        reader.check().with_context(refused)?;
        files.extend((!reader.launches.is_empty()).then_some((path, reader)));
    }
    ensure!(
        !titles.is_empty(),
        "{shown} holds no recording; make one with 'outboard record --out DIR -- PROGRAM'"
    );
    ensure!(!files.is_empty(), "no kernel matches; {shown} holds {}", Vec::from_iter(titles).join(", "));
    Ok(files)
}

fn title(Listed { title: Title { kernel, ordinal, .. }, .. }: &Listed) -> String {
    let ordinal = if *ordinal > 1 { format!(" (launch {ordinal})") } else { String::new() };
    kernel_title(kernel) + &ordinal
}

fn run(trial: &Trial, reader: &Reader, recorded: &Recorded) -> Result<Report> {
    // SAFETY: this command starts no thread that outlives a call, and only its children open devices.
    unsafe { trial.run(reader, recorded) }
}

fn replay(trial: &Trial, reader: &Reader, title: &str, recorded: &Recorded) -> Result<Report> {
    if recorded.outcome.is_none() {
        say(format_args!("{title}: the program ended during this launch, so it may crash or never end"));
    }
    let report = run(trial, reader, recorded)?;
    let Report { times, grid: [teams, threads], .. } = &report;
    let mut text = format!("{title}: {:.3?}", times[0]);
    if times.len() > 1 {
        text += &format!(", best of {}, median {:.3?}", times.len(), times[times.len() / 2]);
    }
    if let Some(outcome) = &recorded.outcome {
        text += &format!(" (recorded: {:.3?})", Duration::from_nanos(outcome.nanoseconds));
    }
    if *teams > 0 {
        text += &format!(" with {teams} x {threads} threads");
    }
    text += &match (&report.verdict, &recorded.outcome) {
        (Verdict::Equal, _) => ": verified".into(),
        (Verdict::Close(most), _) => format!(": verified within the tolerance (up to {most:.1e} apart)"),
        (Verdict::Differs(difference), _) => format!(": DIFFERS\n{difference}"),
        (Verdict::NotCompared, Some(_)) => {
            ": not compared, since the recording was made without results".into()
        }
        (Verdict::NotCompared, None) => {
            ": not compared, since the program ended before its result was saved".into()
        }
    };
    if report.warp.is_some() && trial.clauses.threads.is_some_and(|asked| (1..asked).contains(threads)) {
        text += &format!(
            "\nThe kernel can have only {threads} threads. For more, build it with a greater thread_limit."
        );
    }
    if report.moved_bytes > 0 {
        text += &format!(
            "\n{} of memory was moved, since its recorded addresses could not be had. Pointers to it were adjusted.",
            HumanBytes(report.moved_bytes)
        );
    }
    if report.device != recorded.launch.device.name {
        text += &format!(
            "\nIt was recorded on {}, and replayed on {}.",
            recorded.launch.device.name, report.device
        );
    }
    if recorded.outcome.as_ref().is_some_and(|outcome| !outcome.was_alone) {
        text += "\nOther work ran while it was recorded, and may have changed the result.";
    }
    say(text);
    Ok(report)
}

/// Gives the report of the best candidate, unless even the recorded geometry gives another result.
fn tune(trial: &Trial, reader: &Reader, title: &str, recorded: &Recorded) -> Result<Report> {
    ensure!(recorded.after().is_some(), "it cannot be tuned, since the recording holds no result to match");
    let start = Instant::now();
    let baseline = replay(&Trial { clauses: Clauses::default(), ..trial.clone() }, reader, title, recorded)?;
    let seconds = Some(10 + (start.elapsed() * SLOWEST_CANDIDATE).as_secs() as u32);

    let candidates = candidates(&recorded.launch, &baseline, trial.clauses);
    let style = ProgressStyle::with_template("  {bar:30} {pos}/{len} {wide_msg}")?;
    let bar = ProgressBar::new(candidates.len() as u64).with_style(style);
    let (mut matching, mut rejected, mut most_threads) = (Vec::new(), Vec::new(), u32::MAX);
    for clauses in bar.wrap_iter(candidates.into_iter()) {
        if clauses.threads > Some(most_threads) {
            continue;
        }
        bar.set_message(clauses.to_string());
        match run(&Trial { clauses, seconds, is_quiet: true, ..trial.clone() }, reader, recorded) {
            Ok(Report { grid: [_, threads], .. }) if threads > 0 && Some(threads) < clauses.threads => {
                most_threads = threads
            }
            Ok(Report { verdict: Verdict::Differs(difference), .. }) => {
                rejected.push(format!("{clauses}: {difference}"))
            }
            Ok(report) => matching.push((clauses, report)),
            Err(error) => rejected.push(format!("{clauses}: {error:#}")),
        }
    }
    bar.finish_and_clear();

    let (matched, tried) = (matching.len(), matching.len() + rejected.len());
    if let Some(first) = rejected.first() {
        say(format_args!("  {} of {tried} candidates did not match, such as {first}", rejected.len()));
    }
    if baseline.warp.is_some() && most_threads < u32::MAX {
        say(format_args!(
            "  The kernel can have only {most_threads} threads. To try more, build it with a greater thread_limit."
        ));
    }
    let Some((clauses, best)) = matching.into_iter().min_by_key(|(_, report)| report.times[0]) else {
        bail!("no candidate matches the recording; a floating-point reduction needs --tolerance");
    };
    let gain = baseline.times[0].as_secs_f64() / best.times[0].as_secs_f64().max(1e-9);
    let gain = if gain >= 1.005 { format!("{gain:.2} times as fast as") } else { "no faster than".into() };
    say(format_args!("  best of {matched}: {clauses}: {:.3?}, {gain} the recorded geometry", best.times[0]));
    Ok(if baseline.is_verified() { best } else { baseline })
}
