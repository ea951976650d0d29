//! The lines of `LIBOMPTARGET_INFO`, in the formats that LLVM's runtime gave them.

use std::fmt::Write;
use std::sync::atomic::Ordering;

use outboard_device::Route;

use crate::construct::Construct;
use crate::context::Context;
use crate::event::{Event, Mapping};
use crate::geometry::Mode;
use crate::item::{Clauses, Item, MapFlags};
use crate::launch::Region;
use crate::mapping::Plan;
use crate::modules::LoadedKernel;
use crate::report;
use crate::runtime::Runtime;
use crate::source::SourceText;

const ARGUMENTS: u32 = 0x1;
const MAPPING_FOUND: u32 = 0x2;
const TABLES: u32 = 0x4;
const MAPPING_CHANGED: u32 = 0x8;
const LAUNCHES: u32 = 0x10;
const TRANSFERS: u32 = 0x20;
const NO_COUNTERPART: u32 = 0x40;

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Kernel,
    Enter,
    Exit,
    Update,
}

/// Lines about one device, printed together when dropped.
struct Lines {
    device: usize,
    text: String,
}

impl Lines {
    fn new(context: &Context) -> Self {
        Self { device: context.number(), text: String::new() }
    }

    fn add(&mut self, line: impl std::fmt::Display) {
        let _ = writeln!(self.text, "omptarget device {} info: {line}", self.device);
    }
}

impl Drop for Lines {
    fn drop(&mut self) {
        report::print(&self.text);
    }
}

fn name(text: SourceText) -> String {
    text.name().unwrap_or_else(|| "unknown".into())
}

fn place(location: Option<crate::source::Location>) -> String {
    location.map_or_else(|| "unknown:0:0".into(), |location| location.to_string())
}

fn count(mapping: &Mapping) -> String {
    mapping.count.map_or_else(|| "INF".into(), |count| count.to_string())
}

fn argument(item: &Item) -> String {
    let kind = match (item.has(MapFlags::TO), item.has(MapFlags::FROM)) {
        _ if item.has(MapFlags::ATTACH) => "attach",
        _ if item.has(MapFlags::LITERAL) => "firstprivate",
        (to, _) if item.has(MapFlags::PRIVATE) => {
            if to {
                "firstprivate"
            } else {
                "private"
            }
        }
        (true, true) => "tofrom",
        (true, false) => "to",
        (false, true) => "from",
        (false, false) if item.has(MapFlags::RETURNED) => "use_address",
        (false, false) => "alloc",
    };
    format!(
        "{kind}({})[{}] {}",
        name(item.name),
        item.size,
        if item.has(MapFlags::IMPLICIT) { "(implicit)" } else { "" }
    )
}

fn existing(item: &Item, mapping: &Mapping, change: &str) -> String {
    let device = mapping.device.wrapping_add(item.begin.wrapping_sub(mapping.host.start) as u64);
    let (dynamic, hold) = if item.has(MapFlags::HOLD) { ("", change) } else { (change, "") };
    format!(
        "with HstPtrBegin={:#018x}, TgtPtrBegin={device:#018x}, Size={}, DynRefCount={}{dynamic}, HoldRefCount={}{hold}",
        item.begin,
        item.size,
        count(mapping),
        mapping.holds
    )
}

/// The bit that asks for an event, and its line.
fn describe(event: &Event) -> (u32, String) {
    match event {
        Event::Created(mapping @ Mapping { host, base, device, holds, .. }) => (
            MAPPING_CHANGED,
            format!(
                "Creating new map entry with HstPtrBase={base:#018x}, HstPtrBegin={:#018x}, TgtAllocBegin={device:#018x}, \
             TgtPtrBegin={device:#018x}, Size={}, DynRefCount={}, HoldRefCount={holds}, Name={}",
                host.start,
                host.len(),
                count(mapping),
                name(mapping.name)
            ),
        ),
        Event::Removed(mapping @ Mapping { host, device, .. }) => (
            MAPPING_CHANGED,
            format!(
                "Removing map entry with HstPtrBegin={:#018x}, TgtPtrBegin={device:#018x}, Size={}, Name={}",
                host.start,
                host.len(),
                name(mapping.name)
            ),
        ),
        Event::Acquired { item, mapping, counted } => {
            let implicit = if item.has(MapFlags::IMPLICIT) { " (implicit)" } else { "" };
            let found =
                existing(item, mapping, if *counted { " (incremented)" } else { " (update suppressed)" });
            (MAPPING_FOUND, format!("Mapping exists{implicit} {found}, Name={}", name(item.name)))
        }
        Event::Released { item, mapping, counted } => {
            let change = match (mapping.count == Some(0) && mapping.holds == 0, item.has(MapFlags::DELETE)) {
                _ if !counted => " (update suppressed)",
                (true, true) => " (reset, delayed deletion)",
                (true, false) => " (decremented, delayed deletion)",
                (false, true) => " (reset)",
                (false, false) => " (decremented)",
            };
            (MAPPING_FOUND, format!("Mapping exists {}", existing(item, mapping, change)))
        }
        Event::Absent(item) => {
            (NO_COUNTERPART, format!("variable {} does not have a valid device counterpart", name(item.name)))
        }
        Event::Copied { route, host, device, bytes, name: text } => {
            let (host, device) = (format!("HstPtr={host:#018x}"), format!("TgtPtr={device:#018x}"));
            let way = match route {
                Route::DeviceToHost => format!("device to host, {device}, {host}"),
                _ => format!("host to device, {host}, {device}"),
            };
            (TRANSFERS, format!("Copying data from {way}, Size={bytes}, Name={}", name(*text)))
        }
    }
}

impl Runtime {
    pub fn set_info_bits(&self, bits: u32) {
        self.info_bits.store(bits, Ordering::Relaxed);
    }

    /// Prints every device's mappings.
    pub fn print_tables(&self, source: SourceText) {
        for context in self.started() {
            let mappings = context.memory().table.mappings();
            let mut lines = Lines::new(context);
            if mappings.is_empty() {
                lines.add("OpenMP Host-Device pointer mappings table empty");
                continue;
            }
            lines.add(format!(
                "OpenMP Host-Device pointer mappings after block at {}:",
                place(source.location())
            ));
            lines.add("Host Ptr           Target Ptr         Size (B) DynRefCount HoldRefCount Declaration");
            for mapping @ Mapping { host, device, holds, .. } in &mappings {
                let declared = place(mapping.name.variable().map(|variable| variable.declared));
                let (size, count, name) = (host.len(), count(mapping), name(mapping.name));
                lines.add(format!(
                    "{:#018x} {device:#018x} {size:<8} {count:<11} {holds:<12} {name} at {declared}",
                    host.start
                ));
            }
        }
    }
}

impl Construct<'_> {
    fn wants(self, bits: u32) -> bool {
        self.runtime.info_bits.load(Ordering::Relaxed) & bits != 0
    }

    #[inline]
    pub(crate) fn begin_info(self, kind: Kind, clauses: &Clauses, plan: &mut Plan) {
        plan.recorder.is_on = self.wants(u32::MAX);
        if plan.recorder.is_on && self.wants(ARGUMENTS) {
            self.print_arguments(kind, clauses);
        }
    }

    #[cold]
    fn print_arguments(self, kind: Kind, clauses: &Clauses) {
        let heading = match kind {
            Kind::Kernel => "Entering OpenMP kernel",
            // The misspelling is LLVM's, and scripts match it.
            Kind::Enter => "Entering OpenMP data region with being_mapper",
            Kind::Exit => "Exiting OpenMP data region with end_mapper",
            Kind::Update => "Updating data within the OpenMP data region with update_mapper",
        };
        let items = || clauses.items.iter().chain(clauses.sections.iter().map(|section| &section.extent));
        let mut lines = Lines::new(self.context);
        lines.add(format!(
            "{heading} at {} with {} arguments:",
            place(self.source.location()),
            items().count()
        ));
        items().for_each(|item| lines.add(argument(item)));
    }

    #[inline]
    pub(crate) fn launch_info(self, region: &Region, kernel: &LoadedKernel, plan: &mut Plan) {
        if plan.recorder.is_on && self.wants(LAUNCHES) {
            self.print_launch(region, kernel, plan);
        }
    }

    #[cold]
    fn print_launch(self, region: &Region, kernel: &LoadedKernel, plan: &mut Plan) {
        self.print_events(plan);
        let (launch, request) = (&plan.batch.launch, &region.request);
        let (sizes, mode) = match (self.context.gpu, kernel.environment.mode) {
            (None, _) => ([request.teams, request.threads], "Generic"),
            (_, mode) => (
                [launch.teams, launch.threads],
                match mode {
                    Mode::Bare => "BARE",
                    Mode::Generic => "Generic",
                    Mode::Spmd => "SPMD",
                    Mode::GenericSpmd => "Generic-SPMD",
                    Mode::SpmdWithoutLoop => "SPMD-No-Loop",
                },
            ),
        };
        let [teams, threads] = sizes.map(|sizes| sizes.map(|size| size.max(1).to_string()).join(","));
        let (device, name) = (self.context.number(), kernel.name.to_string_lossy());
        report::print(&format!(
            "\"PluginInterface\" device {device} info: Launching kernel {name} with [{teams}] blocks and [{threads}] \
             threads in {mode} mode\n"
        ));
    }

    #[inline]
    pub(crate) fn flush_info(self, plan: &mut Plan) {
        if plan.recorder.is_on {
            self.print_events(plan);
        }
    }

    #[cold]
    fn print_events(self, plan: &mut Plan) {
        let mut lines = Lines::new(self.context);
        let described = plan.recorder.events.drain(..).map(|event| describe(&event));
        described.filter(|(bit, _)| self.wants(*bit)).for_each(|(_, line)| lines.add(line));
    }

    #[inline]
    pub(crate) fn end_info(self, plan: &mut Plan) {
        if plan.recorder.is_on {
            self.print_events(plan);
            if self.wants(TABLES) {
                self.runtime.print_tables(self.source);
            }
        }
    }
}
