//! Runs a recorded launch again, and compares what it does with the recording.

mod compare;
mod isolate;
mod relocation;
mod scene;
mod stage;
mod steer;
mod tolerance;
mod tune;

use std::fmt;
use std::time::Duration;

use anyhow::Result;
use outboard_runtime::Settings;
pub use scene::Scene;
use serde::{Deserialize, Serialize};
use stage::Stage;
pub use tolerance::Tolerance;
pub use tune::candidates;

use crate::format::{Reader, Recorded};

/// What is to differ from the recorded launch.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Clauses {
    pub teams: Option<u32>,
    pub threads: Option<u32>,
}

impl fmt::Display for Clauses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let teams = self.teams.map(|teams| format!("num_teams({teams})"));
        let threads = self.threads.map(|threads| format!("thread_limit({threads})"));
        f.write_str(&teams.into_iter().chain(threads).collect::<Vec<_>>().join(" "))
    }
}

#[derive(Clone)]
pub struct Trial {
    pub settings: Settings,
    pub clauses: Clauses,
    pub runs: u32,
    pub tolerance: Tolerance,
    /// After this long it counts as hung.
    pub seconds: Option<u32>,
    /// Whether what the kernel and its libraries print is dropped.
    pub is_quiet: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Verdict {
    Equal,
    /// With the greatest relative difference.
    Close(f64),
    Differs(String),
    /// The recording holds no result.
    NotCompared,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    /// The worst of any run.
    pub verdict: Verdict,
    /// The kernel's time in each run, in rising order.
    pub times: Vec<Duration>,
    /// The teams that it had and the threads in each, or 0 if that is not known.
    pub grid: [u32; 2],
    /// How much memory is not at its recorded address, the image aside.
    pub moved_bytes: u64,
    pub device: String,
    pub compute_units: u32,
    pub thread_limit: u32,
    /// `None` on the CPU device.
    pub warp: Option<u32>,
}

impl Report {
    pub fn is_verified(&self) -> bool {
        matches!(self.verdict, Verdict::Equal | Verdict::Close(_))
    }
}

impl Trial {
    /// Restores the memory, launches the kernel and compares, for each run up to the first that differs.
    ///
    /// # Safety
    /// The process has only this thread, and has started neither libomp nor a GPU's driver.
    pub unsafe fn run(&self, reader: &Reader, recorded: &Recorded) -> Result<Report> {
        // SAFETY: passed on from the caller. The child is for nothing but the recording's code.
        unsafe { isolate::in_child(self.seconds, || self.run_here(reader, recorded)) }
    }

    unsafe fn run_here(&self, reader: &Reader, recorded: &Recorded) -> Result<Report> {
        if self.is_quiet {
            let nowhere = std::fs::File::create("/dev/null")?;
            // SAFETY: the standard streams stay open.
            _ = [1, 2].map(|stream| unsafe { libc::dup2(std::os::fd::AsRawFd::as_raw_fd(&nowhere), stream) });
        }
        // SAFETY: passed on from the caller.
        let stage = unsafe { Stage::new(reader, &recorded.launch, self.settings.clone(), self.clauses)? };
        let info = stage.scene.device.info();
        let mut report = Report {
            verdict: if recorded.after().is_some() { Verdict::Equal } else { Verdict::NotCompared },
            times: Vec::new(),
            grid: [0; 2],
            moved_bytes: stage.scene.relocation.moved_bytes,
            device: info.name.clone(),
            compute_units: info.compute_units,
            thread_limit: info.thread_limit,
            warp: info.gpu.map(|gpu| gpu.warp),
        };
        for _ in 0..self.runs.max(1) {
            stage.restore()?;
            // SAFETY: passed on from the caller.
            let timing = unsafe { stage.run()? };
            report.times.push(Duration::from_nanos(timing.busy));
            report.grid = timing.grid;
            let Some(after) = recorded.after() else { continue };
            match (stage.scene.compare(after, &stage.heap_blocks()?, self.tolerance)?, &report.verdict) {
                (Verdict::Close(new), Verdict::Close(old)) if new <= *old => {}
                (Verdict::Equal, _) => {}
                (worse, _) => report.verdict = worse,
            }
            if !report.is_verified() {
                break;
            }
        }
        report.times.sort_unstable();
        Ok(report)
    }
}
