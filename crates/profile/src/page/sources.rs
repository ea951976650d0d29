//! The lines of the program's source that the page shows beside a finding.

use std::path::Path;

use foldhash::HashMap;
use serde::Serialize;

use crate::events::Labels;

const LINES_AROUND: usize = 3;

#[derive(Serialize)]
pub struct Excerpt {
    first: usize,
    marked: usize,
    lines: Vec<String>,
}

pub struct Sources<'a> {
    /// The file of each place, with its folder.
    paths: HashMap<&'a str, &'a str>,
    lines: HashMap<&'a str, Vec<String>>,
}

impl<'a> Sources<'a> {
    pub fn of(labels: &'a Labels) -> Self {
        let known = labels.iter().filter(|label| !label.path.is_empty());
        Self { paths: known.map(|label| (&*label.source, &*label.path)).collect(), lines: HashMap::default() }
    }

    /// The lines around `file:line` or `file:line:column`, if the file is still there.
    pub fn around(&mut self, source: &'a str) -> Option<Excerpt> {
        let split = |text| {
            str::rsplit_once(text, ':').and_then(|(rest, number)| Some((rest, number.parse::<usize>().ok()?)))
        };
        let (file, marked) = split(source).map(|last| split(last.0).unwrap_or(last))?;
        let path = self
            .paths
            .get(source)
            .copied()
            .into_iter()
            .chain([file])
            .find(|path| Path::new(path).is_file())?;
        let lines = self.lines.entry(path).or_insert_with(|| {
            let text = std::fs::read(path).unwrap_or_default();
            String::from_utf8_lossy(&text).lines().map(|line| line.trim_end().into()).collect()
        });
        let first = marked.saturating_sub(LINES_AROUND).max(1);
        let lines = lines.get(first - 1..lines.len().min(marked.saturating_add(LINES_AROUND)))?.into();
        Some(Excerpt { first, marked, lines })
    }
}
