//! Reads a trace as the library writes it, one event on each line.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::io::{self, BufRead};

use serde::Deserialize;

use crate::events::{Category, Data, Detail, Event, Label, Labels, Process, Route};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header {
    beginning_of_time: u64,
}

#[derive(Deserialize)]
struct Line<'a> {
    #[serde(default)]
    cat: Category,
    #[serde(borrow)]
    name: Cow<'a, str>,
    #[serde(borrow)]
    args: Arguments<'a>,
    tid: u64,
    ts: f64,
    #[serde(default)]
    dur: f64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments<'a> {
    name: Option<String>,
    #[serde(borrow)]
    source: Cow<'a, str>,
    #[serde(borrow)]
    path: Cow<'a, str>,
    #[serde(borrow)]
    variable: Cow<'a, str>,
    device: Option<u32>,
    route: Option<Route>,
    bytes: Option<u64>,
    to: u64,
    from: u64,
    extent: Option<u64>,
    hash: Option<u64>,
    peer: Option<u32>,
    private: bool,
    teams: Option<u64>,
    threads: Option<u64>,
    uses: Box<[u64]>,
    busy: Option<f64>,
    unfinished: bool,
}

/// A [`Label`] that is looked up without being built. It hashes as one does.
#[derive(Hash)]
struct Key<'a>(Category, &'a str, &'a str, &'a str, &'a str, Option<u32>, Option<Route>);

impl indexmap::Equivalent<Label> for Key<'_> {
    fn equivalent(&self, label: &Label) -> bool {
        (self.0, self.5, self.6) == (label.category, label.device, label.route)
            && [self.1, self.2, self.3, self.4] == [&label.name, &label.source, &label.path, &label.variable]
    }
}

fn nanoseconds(microseconds: f64) -> u64 {
    (microseconds * 1e3).round() as u64
}

impl Line<'_> {
    fn label(&self, labels: &mut Labels) -> u32 {
        let Arguments { source, path, variable, device, route, .. } = &self.args;
        let known = labels.get_index_of(&Key(self.cat, &self.name, source, path, variable, *device, *route));
        known.unwrap_or_else(|| {
            let [name, source, path, variable] =
                [&self.name, source, path, variable].map(|text| text.to_string());
            labels
                .insert_full(Label {
                    category: self.cat,
                    name,
                    source,
                    path,
                    variable,
                    device: *device,
                    route: *route,
                })
                .0
        }) as u32
    }

    fn into_event(self, track: u32, labels: &mut Labels) -> Event {
        let (label, length) = (self.label(labels), nanoseconds(self.dur));
        let Arguments { bytes, to, from, extent, hash, peer, private, teams, threads, uses, busy, .. } =
            self.args;
        let data = |bytes| {
            Detail::Data(Data {
                to,
                from,
                bytes,
                extent: extent.unwrap_or(bytes),
                hash,
                peer,
                is_private: private,
            })
        };
        let (detail, cost) = match self.cat {
            Category::Kernel => (
                Some(Detail::Kernel { grid: teams.zip(threads).map(Into::into), uses }),
                busy.map_or(length, nanoseconds),
            ),
            _ => (bytes.map(data), length),
        };
        Event {
            start: nanoseconds(self.ts),
            length,
            cost,
            label,
            track,
            depth: 0,
            is_wasted: false,
            detail: detail.map(Box::new),
        }
    }
}

pub fn process(mut trace: impl BufRead, labels: &mut Labels) -> io::Result<Process> {
    let (mut process, mut text) = (Process::default(), Vec::new());
    trace.read_until(b'\n', &mut text)?;
    let header = serde_json::from_slice::<Header>(&[&text[..], b"]}"].concat());
    process.date = header.map_or(0, |header| header.beginning_of_time);
    let (mut has_exited, mut has_gaps) = (false, false);
    loop {
        text.clear();
        trace.read_until(b'\n', &mut text)?;
        let json = match text.trim_ascii_end() {
            b"" | b"]}" => break,
            [json @ .., b','] | json => json,
        };
        let Ok(mut line) = serde_json::from_slice::<Line>(json) else {
            has_gaps = true;
            continue;
        };
        has_gaps |= line.args.unfinished;
        let track = process.tracks.entry(line.tid);
        match (line.cat, line.args.name.take()) {
            (Category::End, _) => has_exited = line.name == "exit",
            (Category::Track, Some(name)) if line.name == "process_name" => {
                (process.id, process.name) = (line.tid, name)
            }
            (Category::Track, name) => *track.or_default() = name.unwrap_or_default(),
            _ => {
                let index = track.index() as u32;
                track.or_default();
                process.events.push(line.into_event(index, labels));
            }
        }
    }
    process.is_complete = has_exited && !has_gaps;
    process.events.sort_by_key(|event| (event.start, Reverse(event.length)));
    nest(&mut process, labels);
    Ok(process)
}

/// Sets each event's depth, and the costs that depend on what lies beneath or above.
fn nest(process: &mut Process, labels: &Labels) {
    /// An event that may yet enclose others, with the changes to memory that are directly in it.
    type Open = (usize, Vec<usize>);
    let close = |events: &mut [Event], (outer, changes): Open| {
        changes.iter().for_each(|&change| events[change].cost = events[outer].cost / changes.len() as u64);
    };
    let (events, mut stacks) = (&mut process.events[..], vec![Vec::<Open>::new(); process.tracks.len()]);
    for index in 0..events.len() {
        let (stack, end) = (&mut stacks[events[index].track as usize], events[index].end());
        let is_over = |outer: &Event, inner: &Event| {
            outer.end() < end
                || (outer.end() == inner.start && labels[inner.label as usize].category != Category::Memory)
        };
        while let Some(open) = stack.pop_if(|(outer, _)| is_over(&events[*outer], &events[index])) {
            close(events, open);
        }
        events[index].depth = stack.len().try_into().unwrap_or(u8::MAX);
        let category = labels[events[index].label as usize].category;
        if let Some((outer, changes)) = stack.last_mut() {
            let inner = if category == Category::Kernel { events[index].cost } else { events[index].length };
            events[*outer].cost = events[*outer].cost.saturating_sub(inner);
            changes.extend((category == Category::Memory).then_some(index));
        }
        if matches!(category, Category::Construct | Category::Routine | Category::Kernel) {
            stack.push((index, Vec::new()));
        }
    }
    stacks.into_iter().flatten().for_each(|open| close(events, open));
}
