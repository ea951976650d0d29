//! The lines of `LIBOMPTARGET_INFO`, in the formats that LLVM's runtime gave them.

use std::fmt::Write;
use std::sync::atomic::Ordering;

use outboard_device::Route;

use crate::context::Context;
use crate::event::{Activity, Event, Image, Kind, Launched, Mapping, Observer, Timing, Transfer};
use crate::geometry::Mode;
use crate::item::{Clauses, Item, MapFlags};
use crate::library::EntryKind;
use crate::observe::IS_OBSERVED;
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

/// Lines about one device, printed together when dropped.
struct Lines {
    device: usize,
    text: String,
}

impl Lines {
    fn new(device: usize) -> Self {
        Self { device, text: String::new() }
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
    let device = mapping.translate(item.begin);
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
fn describe(event: &Event) -> Option<(u32, String)> {
    Some(match event {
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
        Event::Acquired { item, mapping, counted, is_new: false } => {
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
        Event::Copied(Transfer { route, to, from, bytes, name: text, .. }) => {
            let way = match route {
                Route::HostToDevice => format!("host to device, HstPtr={from:#018x}, TgtPtr={to:#018x}"),
                Route::DeviceToHost => format!("device to host, TgtPtr={from:#018x}, HstPtr={to:#018x}"),
                Route::DeviceToDevice => return None,
            };
            (TRANSFERS, format!("Copying data from {way}, Size={bytes}, Name={}", name(*text)))
        }
        _ => return None,
    })
}

fn print_launch(device: usize, launched: &Launched) {
    let (sizes, mode) = launched.grid.unwrap_or((launched.asked, Mode::Generic));
    let mode = match mode {
        Mode::Bare => "BARE",
        Mode::Generic => "Generic",
        Mode::Spmd => "SPMD",
        Mode::GenericSpmd => "Generic-SPMD",
        Mode::SpmdWithoutLoop => "SPMD-No-Loop",
    };
    let [teams, threads] = sizes.map(|sizes| sizes.map(|size| size.max(1).to_string()).join(","));
    let name = launched.name.to_string_lossy();
    report::print(&format!(
        "\"PluginInterface\" device {device} info: Launching kernel {name} with [{teams}] blocks and [{threads}] \
         threads in {mode} mode\n"
    ));
}

impl Runtime {
    pub fn set_info_bits(&self, bits: u32) {
        self.info_bits.store(bits, Ordering::Relaxed);
        IS_OBSERVED.fetch_or(bits != 0, Ordering::Relaxed);
    }

    /// `OMPTARGET_DUMP_OFFLOAD_ENTRIES`.
    pub(crate) fn dump_entries(&self, context: &Context, image: &Image) {
        let device = context.number();
        if self.settings.dump_entries.is_none_or(|wanted| wanted != -1 && wanted != device as i64) {
            return;
        }
        let kernels = image.kernels.iter().map(|name| ("kernel", name.to_string_lossy().into_owned()));
        let variables = image.variables.iter().map(|(kind, mapping)| match (kind, name(mapping.name)) {
            (EntryKind::Variable, name) if name.ends_with("_decl_tgt_ref_ptr") => ("link", name),
            (_, name) => ("global var.", name),
        });
        let mut entries: Vec<_> = kernels.chain(variables).collect();
        entries.sort();
        let lines = entries.iter().map(|(kind, name)| format!("{kind:>11}: {name}\n"));
        report::print(&format!("Device {device} offload entries:\n{}", lines.collect::<String>()));
    }

    /// Prints every device's mappings.
    pub fn print_tables(&self, source: SourceText) {
        for context in self.started() {
            let mappings = context.mappings();
            let mut lines = Lines::new(context.number());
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

pub(crate) struct Info<'a>(pub &'a Runtime);

impl Info<'_> {
    fn wants(&self, bits: u32) -> bool {
        self.0.info_bits.load(Ordering::Relaxed) & bits != 0
    }

    fn print(&self, context: &Context, event: &Event) {
        let may_be_wanted = self.wants(MAPPING_FOUND | MAPPING_CHANGED | TRANSFERS | NO_COUNTERPART);
        if let Some((_, line)) =
            may_be_wanted.then(|| describe(event)).flatten().filter(|(bit, _)| self.wants(*bit))
        {
            Lines::new(context.number()).add(line);
        }
    }
}

impl Observer for Info<'_> {
    fn begin(&self, activity: &Activity, clauses: &Clauses) {
        let heading = match activity.kind {
            Kind::Target => "Entering OpenMP kernel",
            // The misspelling is LLVM's, and scripts match it.
            Kind::EnterData => "Entering OpenMP data region with being_mapper",
            Kind::ExitData => "Exiting OpenMP data region with end_mapper",
            Kind::Update => "Updating data within the OpenMP data region with update_mapper",
            Kind::Routine(_) => return,
        };
        let Some(device) = activity.device.filter(|_| self.wants(ARGUMENTS)) else { return };
        let items = || clauses.items.iter().chain(clauses.sections.iter().map(|section| &section.extent));
        let (mut lines, place) = (Lines::new(device), place(activity.source.location()));
        lines.add(format!("{heading} at {place} with {} arguments:", items().count()));
        items().for_each(|item| lines.add(argument(item)));
    }

    fn end(&self, activity: &Activity) {
        if self.wants(TABLES) && !matches!(activity.kind, Kind::Routine(_)) {
            self.0.print_tables(activity.source);
        }
    }

    /// A step's line comes first, so that it is there if the step crashes.
    fn before(&self, _: &Activity, context: &Context, event: &Event) {
        match event {
            Event::Launched(launched) if self.wants(LAUNCHES) => print_launch(context.number(), launched),
            _ => self.print(context, event),
        }
    }

    fn after(&self, _: &Activity, context: &Context, event: &Event, _: Timing) {
        if !matches!(event, Event::Copied(_)) {
            self.print(context, event);
        }
    }
}
