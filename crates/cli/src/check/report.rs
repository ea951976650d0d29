//! The findings of all of a run's processes, as text and as JSON.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::Result;
use outboard_check::finding::{Finding, Kind, Place};
use outboard_check::folder::Folder;
use outboard_check::journal;
use serde_json::{Value, json};

/// Each finding with its count: the errors in the order in which they were found, and then the notes.
pub struct Report(Vec<(Finding, usize)>);

fn severity(kind: Kind) -> &'static str {
    if kind.is_error() { "error" } else { "note" }
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

impl Report {
    pub fn read(folder: &Folder, has_checked: bool) -> Result<Self> {
        let (mut findings, mut indices) = (Vec::new(), BTreeMap::new());
        for path in folder.journals()? {
            for (finding, count) in journal::read(&std::fs::read(path)?) {
                let index = *indices.entry(finding.key()).or_insert_with(|| {
                    findings.push((finding, 0));
                    findings.len() - 1
                });
                findings[index].1 += count;
            }
        }
        if !has_checked && findings.is_empty() {
            let message = "the program used no CPU device, so nothing was checked";
            let fix = "Build it with '-g -fopenmp -fopenmp-targets=x86_64-pc-linux-gnu', and leave offloading enabled.";
            findings.push((Finding::new(Kind::Unchecked, message.into(), fix.into()), 1));
        }
        // A dropped result that the host has read is an error already.
        let read: Vec<_> = findings
            .iter()
            .filter(|(finding, _)| finding.kind == Kind::StaleOnHost)
            .map(|(finding, _)| finding.key())
            .collect();
        findings.retain(|(finding, _)| {
            finding.kind != Kind::NeverCopiedBack
                || !read.contains(&(Kind::StaleOnHost, finding.variable.clone(), finding.construct.clone()))
        });
        findings.sort_by_key(|(finding, _)| !finding.kind.is_error());
        Ok(Self(findings))
    }

    pub fn errors(&self) -> usize {
        self.0.iter().filter(|(finding, _)| finding.kind.is_error()).count()
    }

    pub fn to_json(&self) -> Value {
        let findings = self.0.iter().map(|(finding, count)| {
            let mut object = json!(finding);
            (object["severity"], object["count"]) = (severity(finding.kind).into(), (*count).into());
            object
        });
        json!({ "version": 1, "findings": findings.collect::<Value>() })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The runtime has printed what it refused.
        for (finding, count) in self.0.iter().filter(|(finding, _)| finding.kind != Kind::Refused) {
            let Finding { kind, construct, access, message, fix, .. } = finding;
            let place =
                construct.as_ref().or(access.as_ref()).map(|place| format!("{place}: ")).unwrap_or_default();
            writeln!(f, "outboard: {}: {place}{message} ({})", severity(*kind), counted(*count, "time"))?;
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
        let notes = counted(self.0.len() - self.errors(), "note");
        match self.errors() {
            0 if self.0.iter().all(|(finding, _)| finding.kind == Kind::Unchecked) && !self.0.is_empty() => {
                Ok(())
            }
            0 => writeln!(f, "outboard: check: no mapping bug found, {notes}"),
            errors => writeln!(f, "outboard: check: {}, {notes}", counted(errors, "error")),
        }
    }
}
