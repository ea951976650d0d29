//! Finds transfers and allocations that a program could do without. `docs/profile.md` has the rules.

mod device;
mod ranges;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;
use serde::Serialize;

use self::device::Devices;
use crate::events::{Category, Label, Labels, Run};

/// Waste is reported where at least one in this many is wasted. Rarer cases are chance, such as the last
/// step of a solver that has converged.
const LEAST_SHARE: u64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Waste {
    SentAgain,
    FetchedAgain,
    SentBack,
    FetchedUnchanged,
    Overwritten,
    NeverUsed,
    AllocatedAgain,
    AllocatedIdle,
}

impl Waste {
    /// The pattern's name, and the change that would fix it in a construct and in a call of a routine.
    fn words(self) -> (&'static str, [&'static str; 2]) {
        match self {
            Self::SentAgain => (
                "duplicate transfer",
                [
                    "The device was already sent these bytes. Map the data once, in an enclosing 'target data' or with \
                 'target enter data', and update it only when the host changes it.",
                    "The device was already sent these bytes. Copy them once, and again only when the host changes them.",
                ],
            ),
            Self::FetchedAgain => (
                "duplicate transfer",
                ["The host has already fetched these bytes. Fetch them only after a kernel changes them."; 2],
            ),
            Self::SentBack => (
                "round trip",
                [
                    "The host sends back, unchanged, what it fetched. Keep the data on the device with an enclosing \
                 'target data', and use 'target update from' only where the host reads it.",
                    "The host sends back, unchanged, what it fetched. Keep the data on the device, and drop this copy.",
                ],
            ),
            Self::FetchedUnchanged => (
                "round trip",
                [
                    "The data comes back as it was sent. If kernels only read it, map it with 'to' and do not fetch it.",
                    "The data comes back as it was sent. If kernels only read it, drop this copy.",
                ],
            ),
            Self::Overwritten => (
                "unused transfer",
                ["Another copy replaces this one before any kernel runs. Drop this one; in a map clause, use 'alloc'.";
                    2],
            ),
            Self::NeverUsed => (
                "unused transfer",
                ["No kernel runs before the data is released or the program ends. Drop the copy."; 2],
            ),
            Self::AllocatedAgain => (
                "repeated allocation",
                [
                    "Map it once, outside the loop or before its first use, with 'target data' or 'target enter data map(alloc: ...)'.",
                    "Allocate it once, outside the loop, and reuse it.",
                ],
            ),
            Self::AllocatedIdle => (
                "unused allocation",
                [
                    "No kernel runs while it is on the device. Remove it from the map clause.",
                    "No kernel runs while it is allocated. Remove the allocation.",
                ],
            ),
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub pattern: &'static str,
    pub variable: String,
    pub source: String,
    pub device: u32,
    pub count: u64,
    pub bytes: u64,
    pub saving_nanoseconds: u64,
    pub fix: &'static str,
    /// The start and the length of its first case, on the run's clock.
    #[serde(skip)]
    pub first: [u64; 2],
}

/// What an event moves or allocates, and where in the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Subject {
    label: u32,
    /// For a routine's copy, the label under which its memory came to be.
    owner: Option<u32>,
    /// Tells apart the items of a construct that was built without their names; otherwise 0.
    bytes: u64,
}

/// One wasted event.
struct Case {
    waste: Waste,
    event: usize,
    subject: Subject,
    /// Tells apart the data that one line handles in turn.
    address: u64,
    saving: u64,
}

/// What one process did.
#[derive(Default)]
struct Evidence {
    cases: Vec<Case>,
    /// How many events were judged, for each subject and address.
    judged: HashMap<(Subject, u64), u64>,
}

impl Evidence {
    /// The cases that are common for their line, or else recur for their own data.
    fn into_habits(mut self) -> Vec<Case> {
        let (mut by_line, mut by_data) = (HashMap::<_, u64>::default(), HashMap::<_, u64>::default());
        let mut judged_by_line = HashMap::<_, u64>::default();
        self.judged
            .iter()
            .for_each(|((subject, _), count)| *judged_by_line.entry(*subject).or_default() += count);
        for case in &self.cases {
            *by_line.entry((case.waste, case.subject)).or_default() += 1;
            *by_data.entry((case.waste, case.subject, case.address)).or_default() += 1;
        }
        self.cases.retain(|&Case { waste, subject, address, .. }| {
            let own = by_data[&(waste, subject, address)];
            by_line[&(waste, subject)] * LEAST_SHARE >= judged_by_line[&subject]
                || (own > 1 && own * LEAST_SHARE >= self.judged[&(subject, address)])
        });
        self.cases
    }
}

impl Finding {
    fn new(waste: Waste, subject: Subject, labels: &Labels) -> Self {
        let label = &labels[subject.label as usize];
        let named = subject.owner.map_or(label, |owner| &labels[owner as usize]);
        let is_allocated = |label: &Label| label.category == Category::Memory && label.name == "allocate";
        let variable = match &*named.variable {
            "" if is_allocated(named) && subject.owner.is_some() => {
                format!("the block from {}", named.source)
            }
            "" if is_allocated(named) => "the block".into(),
            "" => format!("an unnamed item of {} bytes", subject.bytes),
            name => name.into(),
        };
        let (pattern, fixes) = waste.words();
        Self {
            pattern,
            variable,
            source: label.source.clone(),
            device: label.device.unwrap_or_default(),
            count: 0,
            bytes: 0,
            saving_nanoseconds: 0,
            fix: fixes[usize::from(is_allocated(named))],
            first: [u64::MAX, 0],
        }
    }
}

/// Also marks the events that the findings count.
pub fn find(run: &mut Run) -> Vec<Finding> {
    let mut findings = BTreeMap::new();
    for index in 0..run.processes.len() {
        let offset = run.offset(&run.processes[index]);
        let (process, labels) = (&mut run.processes[index], &run.labels);
        for Case { waste, event, subject, saving, .. } in Devices::judge(process, labels).into_habits() {
            let event = &mut process.events[event];
            event.is_wasted = true;
            let finding =
                findings.entry((subject, waste)).or_insert_with(|| Finding::new(waste, subject, labels));
            finding.count += 1;
            finding.bytes = finding.bytes.saturating_add(event.data().bytes);
            finding.saving_nanoseconds = finding.saving_nanoseconds.saturating_add(saving);
            finding.first = finding.first.min([offset.saturating_add(event.start), event.length]);
        }
    }
    let mut findings: Vec<_> = findings.into_values().collect();
    findings.sort_by_key(|finding| Reverse(finding.saving_nanoseconds));
    findings
}
