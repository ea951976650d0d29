//! The report as it is printed.

use std::fmt::{self, Display, Formatter};

use crate::summary::{Summary, Total};
use crate::waste::Finding;
use crate::{Report, units};

const TOP_ROWS: usize = 8;
const TOP_FINDINGS: usize = 40;
const THE_REST: &str = "--json and --html list all";

/// A name in a program may hold anything, but must not break a line or steer the terminal.
fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.into() }).collect()
}

/// The first rows in columns. The last one is text of any length, and the others are figures.
fn table<const COLUMNS: usize>(
    f: &mut Formatter,
    heading: [&str; COLUMNS],
    rows: impl ExactSizeIterator<Item = [String; COLUMNS]>,
) -> fmt::Result {
    let count = rows.len();
    let rows: Vec<_> = [heading.map(String::from)].into_iter().chain(rows.take(TOP_ROWS)).collect();
    for row in rows.iter().filter(|_| count > 0) {
        for (column, cell) in row[..COLUMNS - 1].iter().enumerate() {
            write!(f, "  {cell:>0$}", rows.iter().map(|row| row[column].len()).max().unwrap_or(0))?;
        }
        writeln!(f, "  {}", printable(&row[COLUMNS - 1]))?;
    }
    if count > TOP_ROWS {
        writeln!(f, "  and {} more; {THE_REST}", count - TOP_ROWS)?;
    }
    if count > 0 { writeln!(f) } else { Ok(()) }
}

impl Display for Summary {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let row =
            |total: Total, name: &str| [units::time(total.nanoseconds), total.count.to_string(), name.into()];
        let parts = [
            (self.time.kernels, "kernels"),
            (self.time.transfers, "transfers"),
            (self.time.runtime, "runtime"),
        ];
        table(f, ["time", "count", "spent in"], parts.map(|(total, name)| row(total, name)).into_iter())?;
        let kernels = self.kernels.iter().map(|kernel| {
            let [time, count, name] = row(kernel.total, &format!("{} ({})", kernel.name, kernel.source));
            let grid = kernel
                .teams
                .zip(kernel.threads)
                .map_or("?".into(), |(teams, threads)| format!("{teams} x {threads}"));
            [time, count, kernel.device.unwrap_or_default().to_string(), grid, name]
        });
        table(f, ["time", "launches", "device", "teams x threads", "kernel"], kernels)?;
        let variables = self.variables.iter().map(|variable| {
            let [time, count, name] = row(variable.total, &variable.name);
            let [to, from, on] =
                [variable.bytes_to_device, variable.bytes_from_device, variable.bytes_on_devices]
                    .map(units::bytes);
            [time, count, to, from, on, name]
        });
        table(f, ["time", "copies", "to device", "from device", "on devices", "variable"], variables)
    }
}

impl Display for Finding {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Self { pattern, variable, source, device, fix, .. } = self;
        let (variable, source) = (printable(variable), printable(source));
        let (count, bytes) = (units::count(self.count, "time", "times"), units::bytes(self.bytes));
        let saving = units::time(self.saving_nanoseconds);
        writeln!(
            f,
            "{pattern}: {variable} at {source} on device {device}: {count}, {bytes}, {saving} to save"
        )?;
        writeln!(f, "  {fix}")
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Self { summary, findings, .. } = self;
        let program = printable(self.command.first().map_or("", String::as_str));
        if summary.processes == 0 {
            return writeln!(f, "outboard: {program} offloaded nothing, so there is no profile");
        }
        let (span, processes) = (
            units::time(summary.span_nanoseconds),
            units::count(summary.processes as u64, "process", "processes"),
        );
        write!(
            f,
            "outboard: profile of {program}: {span} from the first offload to the last, in {processes}\n\n{summary}"
        )?;
        findings.iter().take(TOP_FINDINGS).try_for_each(|finding| write!(f, "{finding}"))?;
        match findings.len() {
            0 if self.is_complete => writeln!(f, "No waste was found.")?,
            count if count > TOP_FINDINGS => {
                writeln!(f, "and {} smaller findings; {THE_REST}", count - TOP_FINDINGS)?
            }
            _ => {}
        }
        if self.run.labels.iter().any(|label| label.source.ends_with(')')) {
            writeln!(f, "Build with -g to see source lines and the names of variables here.")?;
        }
        self.warning.iter().try_for_each(|warning| writeln!(f, "{warning}"))
    }
}
