//! Turns the traces of a program's processes into a summary, findings of waste, and a web page.

mod events;
mod page;
mod read;
mod summary;
mod text;
mod units;
mod waste;

use std::io::{self, BufRead, Write};

use serde::Serialize;

pub use crate::events::Run;
use crate::summary::Summary;
use crate::waste::Finding;

#[derive(Serialize)]
pub struct Report {
    version: u32,
    /// The command line that was run.
    command: Vec<String>,
    /// False if a process ended abruptly, or its trace was cut short.
    is_complete: bool,
    #[serde(flatten)]
    summary: Summary,
    /// Largest saving first.
    findings: Vec<Finding>,
    #[serde(skip)]
    run: Run,
}

impl Run {
    /// Adds one process's trace. What cannot be read makes the run incomplete, and the rest is kept.
    pub fn add(&mut self, trace: impl BufRead) -> io::Result<()> {
        read::process(trace, &mut self.labels).map(|process| self.processes.push(process))
    }

    pub fn is_empty(&self) -> bool {
        self.processes.is_empty()
    }

    pub fn report(mut self, command: Vec<String>) -> Report {
        self.processes.sort_by_key(|process| process.date);
        let findings = waste::find(&mut self);
        let is_complete = self.processes.iter().all(|process| process.is_complete);
        Report { version: 1, command, is_complete, summary: Summary::of(&self), findings, run: self }
    }
}

impl Report {
    pub fn write_json(&self, mut out: impl Write) -> io::Result<()> {
        serde_json::to_writer_pretty(&mut out, self)?;
        writeln!(out)
    }
}
