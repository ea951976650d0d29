//! Adds up where the time and the bytes went.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use crate::events::{Category, Detail, Route, Run};

#[derive(Clone, Copy, Default, Serialize)]
pub struct Total {
    pub count: u64,
    pub nanoseconds: u64,
}

#[derive(Serialize)]
pub struct Kernel {
    pub name: String,
    pub symbol: String,
    pub source: String,
    pub device: Option<u32>,
    #[serde(flatten)]
    pub total: Total,
    /// Of its last launch.
    pub teams: Option<u64>,
    pub threads: Option<u64>,
}

#[derive(Default, Serialize)]
pub struct Variable {
    pub name: String,
    pub bytes_to_device: u64,
    pub bytes_from_device: u64,
    /// Copied between devices or within one, or filled.
    pub bytes_on_devices: u64,
    #[serde(flatten)]
    pub total: Total,
}

#[derive(Default, Serialize)]
pub struct Time {
    pub kernels: Total,
    pub transfers: Total,
    /// In constructs and routines, less their kernels and transfers.
    pub runtime: Total,
}

#[derive(Default, Serialize)]
pub struct Summary {
    pub processes: usize,
    /// From the start of the first event to the end of the last.
    pub span_nanoseconds: u64,
    pub time: Time,
    /// Longest first.
    pub kernels: Vec<Kernel>,
    /// Most bytes first.
    pub variables: Vec<Variable>,
}

impl Total {
    fn add(&mut self, other: Self) {
        self.count += other.count;
        self.nanoseconds = self.nanoseconds.saturating_add(other.nanoseconds);
    }
}

impl Variable {
    pub fn bytes(&self) -> u64 {
        self.bytes_to_device.saturating_add(self.bytes_from_device).saturating_add(self.bytes_on_devices)
    }
}

impl Summary {
    pub fn of(run: &Run) -> Self {
        let mut by_label = vec![(Total::default(), 0u64, None); run.labels.len()];
        let (mut first, mut last) = (u64::MAX, 0);
        for process in &run.processes {
            let offset = run.offset(process);
            for event in &process.events {
                let (total, bytes, last_grid) = &mut by_label[event.label as usize];
                total.add(Total { count: 1, nanoseconds: event.cost });
                *bytes = bytes.saturating_add(event.data().bytes);
                if let Some(Detail::Kernel { grid, .. }) = event.detail.as_deref() {
                    *last_grid = *grid;
                }
                first = first.min(offset.saturating_add(event.start));
                last = last.max(offset.saturating_add(event.end()));
            }
        }
        let mut summary = Self {
            processes: run.processes.len(),
            span_nanoseconds: last.saturating_sub(first),
            ..Self::default()
        };
        let mut variables = BTreeMap::<String, Variable>::new();
        for (label, (total, bytes, grid)) in run.labels.iter().zip(by_label) {
            match label.category {
                Category::Construct | Category::Routine => summary.time.runtime.add(total),
                Category::Kernel => {
                    summary.time.kernels.add(total);
                    let [teams, threads] = [0, 1].map(|index| grid.map(|grid| grid[index]));
                    let (symbol, source) = (label.name.clone(), label.source.clone());
                    let name = outboard_symbols::kernel_title(&symbol);
                    summary.kernels.push(Kernel {
                        name,
                        symbol,
                        source,
                        device: label.device,
                        total,
                        teams,
                        threads,
                    });
                }
                Category::Transfer => {
                    summary.time.transfers.add(total);
                    let name = if label.variable.is_empty() {
                        format!("(at {})", label.source)
                    } else {
                        label.variable.clone()
                    };
                    let variable = variables
                        .entry(name.clone())
                        .or_insert_with(|| Variable { name, ..Variable::default() });
                    variable.total.add(total);
                    let sum = match label.route {
                        Some(Route::To) => &mut variable.bytes_to_device,
                        Some(Route::From) => &mut variable.bytes_from_device,
                        _ => &mut variable.bytes_on_devices,
                    };
                    *sum = sum.saturating_add(bytes);
                }
                _ => {}
            }
        }
        summary.kernels.sort_by_key(|kernel| Reverse(kernel.total.nanoseconds));
        summary.variables = variables.into_values().collect();
        summary.variables.sort_by_key(|variable| Reverse(variable.bytes()));
        summary
    }
}
