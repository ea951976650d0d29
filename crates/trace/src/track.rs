//! Turns one thread's events into text.

use outboard_device::Route;
use outboard_runtime::event::{Activity, Event, Kind, Launched, Timing, Transfer};
use outboard_runtime::{Clauses, Context, MapFlags, SourceText, now};

use crate::content;
use crate::line::{self, Line};
use crate::site::{Sites, What};
use crate::writer::Writer;

/// Hashing that takes longer than this many nanoseconds gets an event, so that it is not taken for the
/// runtime's own time.
const NOTABLE_HASHING: u64 = 500;

pub struct Track {
    pub text: Vec<u8>,
    pub sites: Sites,
    place: Box<[u8]>,
    is_detailed: bool,
    /// The activities that have begun, each with its site and its start.
    open: Vec<(usize, u64)>,
    /// The device addresses that the coming kernel is given.
    used: Vec<u64>,
}

impl Track {
    pub fn new(is_detailed: bool) -> Self {
        let (text, sites, place, open, used) = Default::default();
        Self { text, sites, place, is_detailed, open, used }
    }

    /// Makes this the calling thread's track.
    pub fn adopt(&mut self) {
        // SAFETY: it has no preconditions.
        let thread = unsafe { libc::gettid() } as u32;
        let name =
            if thread == std::process::id() { "main thread".into() } else { format!("thread {thread}") };
        line::name_track(&mut self.text, "thread_name", thread.into(), &name);
        self.place = line::place(thread.into());
    }

    #[inline]
    pub fn begin(&mut self, writer: &Writer, activity: &Activity, clauses: &Clauses) {
        let site = self.sites.find(activity, writer.find_file, self.is_detailed);
        self.used.clear();
        if self.is_detailed {
            // `is_device_ptr` passes a device address as a plain value.
            let values = clauses.items.iter().filter(|item| item.has(MapFlags::LITERAL));
            self.used.extend(values.map(|item| item.base as u64));
        }
        self.open.push((site, writer.since_origin(now())));
    }

    #[inline]
    pub fn end(&mut self, writer: &Writer) {
        if let Some((site, start)) = self.open.pop() {
            let length = writer.since_origin(now()) - start;
            Line::new(&mut self.text, &self.sites.sites[site].head).span(&self.place, start, length);
        }
    }

    /// Ends what is under way when the program ends.
    pub fn abandon(&mut self, end: u64) {
        while let Some((site, start)) = self.open.pop() {
            let mut line = Line::new(&mut self.text, &self.sites.sites[site].head);
            line.flag("unfinished").span(&self.place, start, end.saturating_sub(start));
        }
    }

    #[inline]
    fn site(&mut self, writer: &Writer, activity: &Activity) -> usize {
        match self.open.last() {
            Some(&(site, _)) => site,
            None => self.sites.find(activity, writer.find_file, self.is_detailed),
        }
    }

    #[inline]
    pub fn step(
        &mut self,
        writer: &Writer,
        activity: &Activity,
        context: &Context,
        event: &Event,
        timing: Timing,
    ) {
        let (what, variable) = match event {
            Event::Copied(Transfer { route: Route::HostToDevice, name, .. }) => (What::To, *name),
            Event::Copied(Transfer { route: Route::DeviceToHost, name, .. }) => (What::From, *name),
            Event::Copied(Transfer { name, .. }) => (What::Between, *name),
            Event::Launched(_) => (What::Kernel, SourceText::default()),
            _ => (What::Fill, SourceText::default()),
        };
        let key = (self.site(writer, activity), what, variable, context.number());
        let step = self.sites.step(key, || match event {
            Event::Launched(launched) => launched.name.to_string_lossy().into_owned(),
            _ => String::new(),
        });
        let (mut line, mut hashing) = (Line::new(&mut self.text, &step.head), None);
        match event {
            Event::Launched(launched) => {
                geometry(&mut line, launched, timing);
                self.is_detailed.then(|| line.numbers("uses", &self.used));
            }
            Event::Copied(transfer) => {
                line.number("bytes", transfer.bytes as u64);
                transfer.peer.map(|peer| line.number("peer", peer as u64));
                hashing = self.is_detailed.then(|| details(&mut line, transfer)).flatten();
            }
            Event::Filled { to, bytes } => {
                line.number("bytes", *bytes as u64);
                self.is_detailed.then(|| line.number("to", *to));
            }
            _ => {}
        }
        let (start, length) = (writer.since_origin(timing.start), timing.end - timing.start);
        (timing.busy != length).then(|| line.time("busy", timing.busy));
        line.span(&self.place, start, length);

        // The host sees the device finish soon after it does, whereas the start waits for the driver.
        let busy = start + length - timing.busy..start + length;
        writer.on_lane(context, busy.clone(), &mut self.text, |text, place| {
            Line::new(text, &step.device_head).span(place, busy.start, timing.busy);
        });
        if let Some((start, length)) = hashing {
            let mut line = Line::new(&mut self.text, &writer.hashing_head);
            line.span(&self.place, writer.since_origin(start), length);
        }
    }

    pub fn memory(&mut self, writer: &Writer, activity: &Activity, context: &Context, event: &Event) {
        let unnamed = SourceText::default();
        let (what, variable, address, host, bytes) = match event {
            Event::Created(mapping) => {
                (What::Map, mapping.name, mapping.device, Some(mapping.host.start), mapping.host.len())
            }
            Event::Removed(mapping) => (What::Unmap, unnamed, mapping.device, None, mapping.host.len()),
            Event::Allocated { address, bytes, .. } => (What::Allocate, unnamed, *address, None, *bytes),
            Event::Freeing { address, bytes: Some(bytes) } => (What::Free, unnamed, *address, None, *bytes),
            Event::Acquired { mapping, .. } if activity.kind == Kind::Target => {
                return self.used.push(mapping.device);
            }
            // From here on, code that the runtime does not see may use the memory.
            Event::Acquired { item, mapping, .. } if item.has(MapFlags::RETURNED) => {
                (What::Expose, unnamed, mapping.device, None, 0)
            }
            Event::Translated(address) if activity.kind == Kind::Routine("omp_get_mapped_ptr") => {
                (What::Expose, unnamed, *address, None, 0)
            }
            _ => return,
        };
        let key = (self.site(writer, activity), what, variable, context.number());
        let mut line = Line::new(&mut self.text, &self.sites.step(key, String::new).head);
        host.map(|host| line.number("from", host as u64));
        line.number("to", address)
            .number("bytes", bytes as u64)
            .instant(&self.place, writer.since_origin(now()));
    }
}

/// What was asked for is 0 if the program left it open. What was used is left out if it is not known.
#[inline]
fn geometry(line: &mut Line, launched: &Launched, timing: Timing) {
    let total = |sizes: [u32; 3]| {
        sizes[1..].iter().fold(u64::from(sizes[0]), |all, &size| all.saturating_mul(size.max(1).into()))
    };
    let [teams, threads] = launched.asked.map(total);
    line.number("teams_asked", teams).number("threads_asked", threads);
    let [teams, threads] = launched.grid.map_or(timing.grid.map(u64::from), |(grid, _)| grid.map(total));
    (teams > 0).then(|| line.number("teams", teams).number("threads", threads));
}

/// Adds a transfer's addresses and hash. Gives the start and the length of the hashing, if it is notable.
fn details(line: &mut Line, transfer: &Transfer) -> Option<(u64, u64)> {
    line.number("to", transfer.to).number("from", transfer.from);
    transfer.is_private.then(|| line.flag("private"));
    if let Some(shape) = &transfer.shape {
        let is_read = transfer.route == Route::DeviceToHost;
        line.number("extent", if is_read { shape.from_extent() } else { shape.to_extent() } as u64);
    }
    let start = now();
    line.number("hash", content::hash(transfer)?);
    Some((start, now() - start)).filter(|&(_, length)| length > NOTABLE_HASHING)
}
