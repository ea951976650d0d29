//! Reads a trace as the library writes it, one event on each line.

use std::cmp::Reverse;
use std::io::{self, BufRead};

use foldhash::HashMap;
use serde::Deserialize;

use crate::events::{Category, Detail, Event, Label, Labels, Process, Route, Run};
use crate::line::Line;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header {
    beginning_of_time: u64,
}

#[derive(Deserialize)]
struct Head {
    cat: Category,
    name: String,
    args: Constants,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Constants {
    /// Of a track or a process.
    name: String,
    source: String,
    path: String,
    variable: String,
    device: Option<u32>,
    route: Option<Route>,
}

impl Head {
    fn into_label(self) -> Label {
        let Constants { source, path, variable, device, route, .. } = self.args;
        Label { category: self.cat, name: self.name, source, path, variable, device, route }
    }
}

impl Line<'_> {
    fn into_event(self, category: Category, label: u32, track: u32) -> Event {
        let Self { start, length, teams, threads, uses, .. } = self;
        let (detail, cost) = match category {
            Category::Kernel => {
                let grid = teams.zip(threads).map(Into::into);
                (Some(Detail::Kernel { grid, uses }), self.busy.unwrap_or(length))
            }
            _ => (self.has_bytes.then_some(Detail::Data(self.data)), length),
        };
        Event { start, length, cost, label, track, depth: 0, is_wasted: false, detail: detail.map(Box::new) }
    }
}

struct Reader<'a> {
    run: &'a mut Run,
    process: Process,
    /// The label of each head.
    known: HashMap<Box<[u8]>, u32>,
    has_exited: bool,
    has_gaps: bool,
}

impl Reader<'_> {
    /// `None` if the line is no event, but tells of its process.
    fn label(&mut self, line: &Line) -> Option<u32> {
        if let Some(&label) = self.known.get(line.head) {
            return Some(label);
        }
        let head = serde_json::from_slice::<Head>(&[line.head, b"}}"].concat());
        let (head, process) = (head.inspect_err(|_| self.has_gaps = true).ok()?, &mut self.process);
        match head.cat {
            Category::End => self.has_exited = head.name == "exit",
            Category::Track if head.name == "process_name" => process.id = line.thread,
            Category::Track => _ = process.tracks.insert(line.thread, head.args.name),
            _ => {
                let label = self.run.labels.insert_full(head.into_label()).0 as u32;
                self.known.insert(line.head.into(), label);
                return Some(label);
            }
        }
        None
    }

    fn add(&mut self, line: Line) -> io::Result<()> {
        self.has_gaps |= line.is_unfinished;
        let Some(label) = self.label(&line) else { return Ok(()) };
        let category = self.run.labels[label as usize].category;
        if category != Category::Device || self.run.has_timeline {
            let Process { tracks, events, .. } = &mut self.process;
            let track = tracks.entry(line.thread);
            events.try_reserve(1)?;
            events.push(line.into_event(category, label, track.index() as u32));
            track.or_default();
            self.run.room -= 1;
        }
        Ok(())
    }
}

impl Run {
    /// Adds one process's trace. What cannot be read makes the run incomplete, and the rest is kept.
    pub fn add(&mut self, mut trace: impl BufRead) -> io::Result<()> {
        let (process, known, mut text) = Default::default();
        let mut reader = Reader { run: self, process, known, has_exited: false, has_gaps: false };
        trace.read_until(b'\n', &mut text)?;
        let header = serde_json::from_slice::<Header>(&[&text[..], b"]}"].concat());
        while reader.run.room > 0 {
            text.clear();
            trace.read_until(b'\n', &mut text)?;
            match text.trim_ascii_end() {
                b"" | b"]}" => break,
                [json @ .., b','] | json => match Line::parse(json) {
                    Some(line) => reader.add(line)?,
                    None => reader.has_gaps = true,
                },
            }
        }
        let Reader { mut process, has_exited, has_gaps, .. } = reader;
        (process.date, process.is_complete) =
            (header.ok().map(|header| header.beginning_of_time), has_exited && !has_gaps);
        process.events.sort_by_key(|event| (event.start, Reverse(event.length)));
        nest(&mut process, &self.labels);
        self.processes.push(process);
        Ok(())
    }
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
