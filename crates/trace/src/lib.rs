//! Writes what the runtime does as a Chrome trace, for `LIBOMPTARGET_PROFILE` and `outboard profile`.
//!
//! Each thread formats its own events, and one more thread writes them. `docs/profile.md` has the format.

mod content;
mod file;
mod line;
mod signals;
mod site;
mod track;
mod writer;

use std::cell::Cell;
use std::path::PathBuf;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};
use std::sync::{Mutex, OnceLock};

use outboard_device::Module;
use outboard_runtime::event::{Activity, Event, Observer, Timing};
use outboard_runtime::{Clauses, Context, Settings, report};
use outboard_symbols::FindFile;

pub use crate::content::SMALLEST;
use crate::file::Destination;
use crate::track::Track;
use crate::writer::Writer;

/// The folder in which `outboard profile` collects each process's trace.
pub const FOLDER_SETTING: &str = "OUTBOARD_PROFILE";

/// What a process's threads share. A forked child starts afresh, since it lacks the writer's thread.
static PROCESS: AtomicPtr<OnceLock<Option<Writer>>> = AtomicPtr::new(std::ptr::null_mut());

thread_local! {
    /// It has no destructor, since the program's own may offload after that would have run.
    static TRACK: Cell<Option<(&'static Writer, &'static Mutex<Track>)>> = const { Cell::new(None) };
    static THREAD_END: ThreadEnd = const { ThreadEnd };
}

struct ThreadEnd;

impl Drop for ThreadEnd {
    fn drop(&mut self) {
        let is_current = |writer| started_writer().is_some_and(|current| std::ptr::eq(current, writer));
        if let Some((writer, track)) = TRACK.take().filter(|(writer, _)| is_current(*writer)) {
            writer.give_back(track);
        }
    }
}

extern "C" fn start_afresh() {
    PROCESS.store(Box::into_raw(Box::default()), Release);
}

fn process() -> Option<&'static OnceLock<Option<Writer>>> {
    // SAFETY: it is null, or a leaked box.
    unsafe { PROCESS.load(Acquire).as_ref() }
}

fn started_writer() -> Option<&'static Writer> {
    process()?.get()?.as_ref()
}

pub struct Tracer {
    destination: Destination,
    find_file: FindFile,
    /// Moves when the addresses of texts and of code may come to mean others.
    unloads: AtomicU64,
}

impl Tracer {
    /// The tracer that the settings ask for, if any. A process has only one.
    pub fn new(settings: &Settings, find_file: FindFile) -> Option<Self> {
        // The program may change its folder before it offloads.
        let path = |name| std::path::absolute(PathBuf::from(settings.text(name)?)).ok();
        let destination = Destination { file: path("LIBOMPTARGET_PROFILE"), folder: path(FOLDER_SETTING) };
        destination.file.as_ref().or(destination.folder.as_ref())?;
        start_afresh();
        // SAFETY: the handler only allocates, which the C library allows by then.
        unsafe { libc::pthread_atfork(None, None, Some(start_afresh)) };
        Some(Self { destination, find_file, unloads: AtomicU64::new(0) })
    }

    /// Whether events carry what the search for waste needs.
    fn is_detailed(&self) -> bool {
        self.destination.folder.is_some()
    }

    #[inline]
    fn writer(&self) -> Option<&'static Writer> {
        let start = || {
            let started = self.destination.open().and_then(|file| Writer::start(file, self.find_file));
            let writer =
                started.map_err(|cause| report::warn(format!("no profile is written: {cause}"))).ok();
            writer.inspect(|_| signals::close_on_fatal_ones())
        };
        process()?.get_or_init(start).as_ref()
    }

    #[inline]
    fn with_track(&self, write: impl FnOnce(&mut Track, &Writer)) {
        let Some(writer) = self.writer() else { return };
        let own = TRACK.get().filter(|(owner, _)| std::ptr::eq(*owner, writer)).unwrap_or_else(|| {
            let own = (writer, writer.take_track(self.is_detailed()));
            let _ = THREAD_END.try_with(|_| ());
            TRACK.set(Some(own));
            own
        });
        let track = &mut *own.1.lock().unwrap();
        track.sites.forget_if_stale(self.unloads.load(Relaxed));
        write(track, writer);
        writer.take_if_full(&mut track.text);
    }
}

impl Observer for Tracer {
    fn begin(&self, activity: &Activity, clauses: &Clauses) {
        self.with_track(|track, writer| track.begin(writer, activity, clauses));
    }

    fn end(&self, _: &Activity) {
        self.with_track(Track::end);
    }

    fn after(&self, activity: &Activity, context: &Context, event: &Event, timing: Timing) {
        let is_step = matches!(event, Event::Copied(_) | Event::Filled { .. } | Event::Launched(_));
        if is_step {
            self.with_track(|track, writer| track.step(writer, activity, context, event, timing));
        } else if self.is_detailed() {
            self.with_track(|track, writer| track.memory(writer, activity, context, event));
        }
    }

    fn unloading(&self, _: &Context, _: Module) {
        self.unloads.fetch_add(1, Relaxed);
    }

    fn finish(&self) {
        started_writer().into_iter().for_each(Writer::close);
    }
}
