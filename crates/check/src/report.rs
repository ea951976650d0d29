//! The findings of all of a run's processes, as text and as JSON.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use crate::finding::{Finding, Kind, Place};
use crate::journal;

#[derive(Serialize)]
pub struct Report {
    version: u32,
    /// The errors in the order in which they were found, and then the notes.
    findings: Vec<Counted>,
}

#[derive(Serialize)]
struct Counted {
    severity: &'static str,
    count: usize,
    #[serde(flatten)]
    finding: Finding,
}

impl Kind {
    fn is_error(self) -> bool {
        self < Self::NeverCopiedBack
    }
}

impl Counted {
    fn new(finding: Finding, count: usize) -> Self {
        Self { severity: if finding.kind.is_error() { "error" } else { "note" }, count, finding }
    }
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

impl Report {
    pub fn of(journal: &[u8], has_checked: bool) -> Self {
        let (mut findings, mut indices) = (Vec::new(), BTreeMap::new());
        for (finding, count) in journal::read(journal) {
            let index = *indices.entry(finding.key()).or_insert_with(|| {
                findings.push(Counted::new(finding, 0));
                findings.len() - 1
            });
            findings[index].count = findings[index].count.saturating_add(count);
        }
        if !has_checked && findings.is_empty() {
            let message = "the program used no CPU device, so nothing was checked";
            let fix = "Build it with '-g $(outboard flags --arch cpu)', and leave offloading enabled.";
            findings.push(Counted::new(Finding::new(Kind::Unchecked, message.into(), fix.into()), 1));
        }
        // A dropped result that the host has read is an error already.
        findings.retain(|Counted { finding, .. }| {
            let (kind, variable, construct) = finding.key();
            kind != Kind::NeverCopiedBack || !indices.contains_key(&(Kind::StaleOnHost, variable, construct))
        });
        findings.sort_by_key(|counted| !counted.finding.kind.is_error());
        Self { version: 1, findings }
    }

    pub fn errors(&self) -> usize {
        self.findings.iter().filter(|counted| counted.finding.kind.is_error()).count()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The runtime has printed what it refused.
        for Counted { severity, count, finding } in
            self.findings.iter().filter(|counted| counted.finding.kind != Kind::Refused)
        {
            let Finding { construct, access, message, fix, .. } = finding;
            let place =
                construct.as_ref().or(access.as_ref()).map(|place| format!("{place}: ")).unwrap_or_default();
            writeln!(f, "outboard: {severity}: {place}{message} ({})", counted(*count, "time"))?;
            match access {
                Some(place @ Place { is_nearby: true, .. }) => writeln!(f, "  The access is near {place}.")?,
                Some(place @ Place { line: Some(_), function: Some(function), .. })
                    if !function.contains("omp_o") =>
                {
                    writeln!(f, "  The access is at {place}, in {function}.")?;
                }
                Some(place @ Place { line: Some(_), .. }) => writeln!(f, "  The access is at {place}.")?,
                Some(place) => writeln!(
                    f,
                    "  The access is in {place}. Build with -g to see source lines and the names of variables."
                )?,
                None => {}
            }
            writeln!(f, "  {fix}")?;
        }
        let notes = counted(self.findings.len() - self.errors(), "note");
        match self.errors() {
            0 if matches!(&self.findings[..], [only] if only.finding.kind == Kind::Unchecked) => Ok(()),
            0 => writeln!(f, "outboard: check: no mapping bug found, {notes}"),
            errors => writeln!(f, "outboard: check: {}, {notes}", counted(errors, "error")),
        }
    }
}
