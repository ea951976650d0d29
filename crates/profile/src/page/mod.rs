//! The report as one web page that needs nothing else.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Serialize;
use serde_json::json;

use crate::Report;
use crate::events::{Category, Event, Run};

const TEMPLATE: &str = include_str!("page.html");
const STYLE: &str = include_str!("page.css");
const SCRIPTS: [&str; 3] = [include_str!("units.js"), include_str!("timeline.js"), include_str!("page.js")];

/// Past this, the timeline leaves out the shortest events, which keeps the page near 100 MB.
const MOST_EVENTS: usize = 3_000_000;
const LINES_AROUND: usize = 3;
const WASTED: u32 = 1 << 31;

/// Events that do not overlap, in order. Each column is little-endian numbers in base 64.
#[derive(Serialize)]
struct Row {
    track: String,
    depth: u8,
    starts: String,
    lengths: String,
    bytes: String,
    labels: String,
}

fn column<const SIZE: usize>(events: &[&Event], value: impl Fn(&Event) -> [u8; SIZE]) -> String {
    BASE64_STANDARD.encode(events.iter().flat_map(|event| value(event)).collect::<Vec<_>>())
}

/// With the number of events that are left out.
fn rows(run: &Run) -> (Vec<Row>, usize) {
    let is_drawn = |event: &&Event| run.labels[event.label as usize].category != Category::Memory;
    let all = run.processes.iter().flat_map(|process| &process.events);
    let mut lengths: Vec<u64> = all.filter(is_drawn).map(|event| event.length).collect();
    let surplus = lengths.len().checked_sub(MOST_EVENTS + 1);
    let too_short = surplus.map(|surplus| *lengths.select_nth_unstable(surplus).1);
    let (mut rows, mut shown) = (Vec::new(), 0);
    for process in &run.processes {
        let mut by_place = BTreeMap::<_, Vec<&Event>>::new();
        for event in process.events.iter().filter(is_drawn).filter(|event| Some(event.length) > too_short) {
            let (number, name) = process.tracks.get_index(event.track as usize).expect("it was read");
            by_place.entry((number, event.depth, name)).or_default().push(event);
            shown += 1;
        }
        let offset = run.offset(process) as f64;
        rows.extend(by_place.into_iter().map(|((_, depth, name), events)| Row {
            track: if run.processes.len() > 1 { format!("{}: {name}", process.id) } else { name.clone() },
            depth,
            starts: column(&events, |event| (offset + event.start as f64).to_le_bytes()),
            lengths: column(&events, |event| (event.length as f32).to_le_bytes()),
            bytes: column(&events, |event| (event.data().bytes as f32).to_le_bytes()),
            labels: column(&events, |event| {
                (event.label | if event.is_wasted { WASTED } else { 0 }).to_le_bytes()
            }),
        }));
    }
    (rows, lengths.len() - shown)
}

#[derive(Serialize)]
struct Excerpt {
    first: usize,
    marked: usize,
    lines: Vec<String>,
}

/// The lines around `file:line` or `file:line:column`, if the file is still there.
fn excerpt(run: &Run, source: &str) -> Option<Excerpt> {
    let split = |text| {
        str::rsplit_once(text, ':').and_then(|(rest, number)| Some((rest, number.parse::<usize>().ok()?)))
    };
    let (file, marked) = split(source).map(|last| split(last.0).unwrap_or(last))?;
    let full = run.labels.iter().find(|label| label.source == source && !label.path.is_empty());
    let path = [full.map_or(file, |label| &label.path), file]
        .into_iter()
        .find(|path| std::path::Path::new(path).is_file())?;
    let first = marked.saturating_sub(LINES_AROUND).max(1);
    let lines = BufReader::new(std::fs::File::open(path).ok()?).split(b'\n').map_while(Result::ok);
    let lines = lines.take(marked.saturating_add(LINES_AROUND)).skip(first - 1);
    Some(Excerpt {
        first,
        marked,
        lines: lines.map(|line| String::from_utf8_lossy(&line).trim_end().into()).collect(),
    })
}

impl Report {
    pub fn write_html(&self, mut out: impl Write) -> io::Result<()> {
        let (rows, left_out) = rows(&self.run);
        let findings = self.findings.iter();
        let places: Vec<_> = findings
            .map(|found| json!({ "first": found.first, "excerpt": excerpt(&self.run, &found.source) }))
            .collect();
        let labels = self.run.labels.iter();
        let labels: Vec<_> = labels
            .map(|label| json!({ "title": outboard_symbols::kernel_title(&label.name), "of": label }))
            .collect();
        let data =
            json!({ "report": self, "places": places, "labels": labels, "rows": rows, "leftOut": left_out });
        // `<` can only be inside a JSON string, where this escape keeps it from ending the element.
        let data = data.to_string().replace('<', "\\u003c");
        let scripts = SCRIPTS.concat();
        for (index, part) in TEMPLATE.split("@@").enumerate() {
            let filled = match (index % 2, part) {
                (0, _) => part,
                (_, "style") => STYLE,
                (_, "data") => &data,
                _ => &scripts,
            };
            out.write_all(filled.as_bytes())?;
        }
        Ok(())
    }
}
