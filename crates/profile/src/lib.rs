//! Turns the traces of a program's processes into a summary, findings of waste, and a web page.

mod events;
mod line;
mod page;
mod read;
mod summary;
mod text;
mod units;
mod waste;

use std::io::{self, Write};

use serde::Serialize;

pub use crate::events::Run;
use crate::summary::Summary;
use crate::waste::Finding;

/// A report covers no more than this many, which take about 4 GiB.
const MOST_EVENTS: usize = 50_000_000;

#[derive(Serialize)]
pub struct Report {
    version: u32,
    /// The command line that was run.
    command: Vec<String>,
    is_complete: bool,
    /// Why it is not.
    warning: Option<String>,
    #[serde(flatten)]
    summary: Summary,
    /// Largest saving first.
    findings: Vec<Finding>,
    #[serde(skip)]
    run: Run,
}

impl Run {
    pub fn new(has_timeline: bool) -> Self {
        Self { labels: Default::default(), processes: Vec::new(), has_timeline, room: MOST_EVENTS }
    }

    pub fn is_empty(&self) -> bool {
        self.processes.is_empty()
    }

    pub fn report(mut self, command: Vec<String>) -> Report {
        self.processes.sort_by_key(|process| (process.date.is_none(), process.date));
        let findings = waste::find(&mut self);
        let is_complete = self.processes.iter().all(|process| process.is_complete);
        let warning = (!is_complete).then(|| match self.room {
            0 => format!("This covers only the first {} million events. Profile a shorter run.", MOST_EVENTS / 1_000_000),
            _ => "This covers only a part of the run: the program did not come to an orderly end, or the trace's disk was full.".into(),
        });
        Report { version: 1, command, is_complete, warning, summary: Summary::of(&self), findings, run: self }
    }
}

impl Report {
    pub fn write_json(&self, mut out: impl Write) -> io::Result<()> {
        serde_json::to_writer_pretty(&mut out, self)?;
        writeln!(out)
    }
}

#[test]
fn a_run_that_is_too_long_is_reported_in_part() {
    let kernel = r#"{"cat":"kernel","name":"k","args":{"device":0},"pid":1,"tid":1,"ts":1.000,"ph":"X"}"#;
    let mut run = Run { room: 2, ..Run::new(false) };
    run.add(["{", kernel, kernel, kernel].join("\n").as_bytes()).unwrap();
    let report = run.report(Vec::new());
    assert_eq!((report.summary.time.kernels.count, report.is_complete), (2, false));
    assert!(report.to_string().contains("only the first 50 million events"));
}
