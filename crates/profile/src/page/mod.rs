//! The report as one web page that needs nothing else.

mod sources;

use std::collections::BTreeMap;
use std::io::{self, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};
use serde_json::{Value, json};

use self::sources::Sources;
use crate::Report;
use crate::events::{Category, Event, Label, Run};

const TEMPLATE: &str = include_str!("page.html");
const STYLE: &str = include_str!("page.css");
const SCRIPTS: [&str; 3] = [include_str!("units.js"), include_str!("timeline.js"), include_str!("page.js")];

/// Past this, the timeline leaves out the shortest events, which keeps the page near 100 MB.
const MOST_DRAWN: usize = 3_000_000;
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
    let surplus = lengths.len().checked_sub(MOST_DRAWN + 1);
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

/// Keeps a string from ending the element that holds it.
struct InScript;

impl Formatter for InScript {
    fn write_string_fragment<W: Write + ?Sized>(&mut self, out: &mut W, text: &str) -> io::Result<()> {
        out.write_all(text.replace('<', "\\u003c").as_bytes())
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Contents<'a> {
    report: &'a Report,
    /// For each finding.
    places: Vec<Value>,
    labels: Vec<Value>,
    rows: Vec<Row>,
    left_out: usize,
}

impl Report {
    pub fn write_html(&self, mut out: impl Write) -> io::Result<()> {
        let ((rows, left_out), mut sources) = (rows(&self.run), Sources::of(&self.run.labels));
        let places = self
            .findings
            .iter()
            .map(|found| json!({ "first": found.first, "excerpt": sources.around(&found.source) }));
        let label =
            |label: &Label| json!({ "title": outboard_symbols::kernel_title(&label.name), "of": label });
        let (places, labels) = (places.collect(), self.run.labels.iter().map(label).collect());
        let contents = Contents { report: self, places, labels, rows, left_out };
        for (index, part) in TEMPLATE.split("@@").enumerate() {
            match (index % 2, part) {
                (0, _) => out.write_all(part.as_bytes())?,
                (_, "style") => out.write_all(STYLE.as_bytes())?,
                (_, "data") => contents.serialize(&mut Serializer::with_formatter(&mut out, InScript))?,
                _ => out.write_all(SCRIPTS.concat().as_bytes())?,
            }
        }
        Ok(())
    }
}
