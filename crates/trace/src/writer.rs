//! The thread that writes all threads' events, and what those threads share.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use outboard_runtime::{Context, now, report};
use outboard_symbols::FindFile;
use serde_json::json;

use crate::file::TraceFile;
use crate::line::{self, Line};
use crate::signals;
use crate::track::Track;

/// A thread hands over its text when it has this much.
const CHUNK: usize = 96 << 10;
/// Threads wait when the disk is this many chunks behind, so memory stays small and nothing is dropped.
const BACKLOG: usize = 64;
/// How old an event gets before it is written, which is all that SIGKILL can lose.
const PERIOD: Duration = Duration::from_millis(20);
/// A thread that a signal has stopped in the middle of an event never lets go of its track.
const PATIENCE: Duration = Duration::from_millis(200);
/// The numbers of the devices' tracks start above all real threads'.
const FIRST_LANE: u64 = 100_000_000;
const LANES_PER_DEVICE: u64 = 100_000;

const RUNNING: u8 = 0;
const EXITING: u8 = 1;
const SIGNALLED: u8 = 2;

/// One of a device's tracks. It has as many as it has had steps under way at once.
struct Lane {
    place: Box<[u8]>,
    busy_until: u64,
}

#[derive(Default)]
struct Shared {
    tracks: Mutex<Vec<&'static Mutex<Track>>>,
    emptied: Mutex<Vec<Vec<u8>>>,
    state: AtomicU8,
    is_closed: AtomicBool,
}

pub struct Writer {
    pub find_file: FindFile,
    pub hashing_head: Box<[u8]>,
    origin: u64,
    lanes: Mutex<Vec<Vec<Lane>>>,
    /// The tracks of threads that have ended.
    idle: Mutex<Vec<&'static Mutex<Track>>>,
    chunks: SyncSender<Vec<u8>>,
    shared: Arc<Shared>,
}

impl Writer {
    pub fn start(file: TraceFile, find_file: FindFile) -> Result<Self, String> {
        let (chunks, received) = sync_channel(BACKLOG);
        let writer = Self {
            find_file,
            hashing_head: line::head("profiler", "hashing", &json!({})),
            origin: file.origin,
            lanes: Mutex::default(),
            idle: Mutex::default(),
            chunks,
            shared: Arc::default(),
        };
        let shared = Arc::clone(&writer.shared);
        let thread = std::thread::Builder::new().name("outboard-trace".into());
        signals::all_blocked(|| thread.spawn(move || shared.serve(file, received)))
            .map_err(|error| format!("cannot start a thread: {error}"))?;
        Ok(writer)
    }

    #[inline]
    pub fn since_origin(&self, time: u64) -> u64 {
        time.saturating_sub(self.origin)
    }

    /// A track for the calling thread.
    pub fn take_track(&self, is_detailed: bool) -> &'static Mutex<Track> {
        let track = self.idle.lock().unwrap().pop().unwrap_or_else(|| {
            let track = Box::leak(Box::new(Mutex::new(Track::new(is_detailed))));
            self.shared.tracks.lock().unwrap().push(track);
            track
        });
        track.lock().unwrap().adopt();
        track
    }

    pub fn give_back(&self, track: &'static Mutex<Track>) {
        self.idle.lock().unwrap().push(track);
    }

    #[inline]
    pub fn take_if_full(&self, text: &mut Vec<u8>) {
        if text.len() >= CHUNK {
            let next = self.shared.emptied.lock().unwrap().pop().unwrap_or_default();
            // After the file is closed, events go nowhere.
            let _ = self.chunks.send(std::mem::replace(text, next));
        }
    }

    /// Calls `write` with a track of the device that is free at that time.
    #[inline]
    pub fn on_lane(
        &self,
        context: &Context,
        busy: Range<u64>,
        text: &mut Vec<u8>,
        write: impl FnOnce(&mut Vec<u8>, &[u8]),
    ) {
        let (mut devices, device) = (self.lanes.lock().unwrap(), context.number());
        if devices.len() <= device {
            devices.resize_with(device + 1, Vec::new);
        }
        let lanes = &mut devices[device];
        let index = lanes.iter().position(|lane| lane.busy_until <= busy.start).unwrap_or_else(|| {
            let thread = FIRST_LANE + device as u64 * LANES_PER_DEVICE + lanes.len() as u64;
            let more = if lanes.is_empty() { String::new() } else { format!(", lane {}", lanes.len() + 1) };
            line::name_track(
                text,
                "thread_name",
                thread,
                &format!("device {device} ({}){more}", context.info().kind),
            );
            lanes.push(Lane { place: line::place(thread), busy_until: 0 });
            lanes.len() - 1
        });
        lanes[index].busy_until = busy.end;
        write(text, &lanes[index].place);
    }

    /// Returns when all that has happened so far is written.
    pub fn close(&self) {
        self.shared.state.fetch_max(EXITING, Release);
        let _ = self.chunks.send(Vec::new());
        self.wait(Duration::MAX);
    }

    /// As `close`, from a signal handler: it takes no lock, and waits only so long.
    pub fn close_in_haste(&self) {
        self.shared.state.fetch_max(SIGNALLED, Release);
        self.wait(Duration::from_secs(2));
    }

    fn wait(&self, longest: Duration) {
        let started = Instant::now();
        while !self.shared.is_closed.load(Acquire) && started.elapsed() < longest {
            std::thread::sleep(Duration::from_micros(100));
        }
    }
}

impl Shared {
    fn serve(&self, mut file: TraceFile, chunks: Receiver<Vec<u8>>) {
        if let Err(error) = self.write_all(&mut file, &chunks) {
            report::warn(format!("the profile ends here: cannot write {}: {error}", file.path.display()));
        }
        self.is_closed.store(true, Release);
    }

    fn write_all(&self, file: &mut TraceFile, chunks: &Receiver<Vec<u8>>) -> std::io::Result<()> {
        let mut swept = Instant::now();
        while self.state.load(Acquire) == RUNNING {
            if let Ok(mut chunk) = chunks.recv_timeout(PERIOD.saturating_sub(swept.elapsed())) {
                file.append(&mut chunk)?;
                self.emptied.lock().unwrap().push(chunk);
            }
            if swept.elapsed() >= PERIOD {
                self.sweep(&mut self.tracks(), file, None)?;
                swept = Instant::now();
            }
        }
        let (mut left, end) = (self.tracks(), now() - file.origin);
        swept = Instant::now();
        while !left.is_empty() && swept.elapsed() < PATIENCE {
            self.sweep(&mut left, file, Some(end))?;
            // All that were sent before the sweep, however quickly threads send more.
            chunks.try_iter().take(BACKLOG + left.len()).try_for_each(|mut chunk| file.append(&mut chunk))?;
        }
        let (mut text, name) =
            (Vec::new(), if self.state.load(Acquire) == EXITING { "exit" } else { "signal" });
        Line::new(&mut text, &line::head("end", name, &json!({})))
            .instant(&line::place(std::process::id().into()), end);
        file.append(&mut text)
    }

    fn tracks(&self) -> Vec<&'static Mutex<Track>> {
        self.tracks.lock().unwrap().clone()
    }

    /// Writes the text of the tracks that are not in use, and leaves the others in the list.
    fn sweep(
        &self,
        tracks: &mut Vec<&Mutex<Track>>,
        file: &mut TraceFile,
        end: Option<u64>,
    ) -> std::io::Result<()> {
        for track in std::mem::take(tracks) {
            let Ok(mut held) = track.try_lock() else {
                tracks.push(track);
                continue;
            };
            end.into_iter().for_each(|end| held.abandon(end));
            let mut text = std::mem::take(&mut held.text);
            drop(held);
            if !text.is_empty() {
                file.append(&mut text)?;
            }
        }
        Ok(())
    }
}
