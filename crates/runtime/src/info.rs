//! The lines of `LIBOMPTARGET_INFO`, in the formats that LLVM's runtime gave them.

use std::cell::Cell;
use std::fmt::{self, Display, Write};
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

/// Lines that are printed together when dropped.
struct Lines(String);

thread_local!(static SPARE: Cell<String> = const { Cell::new(String::new()) });

impl Lines {
    fn new() -> Self {
        Self(SPARE.try_with(Cell::take).unwrap_or_default())
    }

    fn add(&mut self, device: usize, line: fmt::Arguments) {
        let _ = writeln!(self.0, "omptarget device {device} info: {line}");
    }
}

impl Drop for Lines {
    fn drop(&mut self) {
        report::print(&self.0);
        self.0.clear();
        let _ = SPARE.try_with(|spare| spare.set(std::mem::take(&mut self.0)));
    }
}

/// As `{:#018x}`, which pads one character at a time.
fn hex(value: u64) -> impl Display {
    fmt::from_fn(move |f| {
        let mut text = *b"0x0000000000000000";
        for (digit, shift) in text.iter_mut().rev().zip((0..u64::BITS).step_by(4)) {
            *digit = b"0123456789abcdef"[(value >> shift) as usize & 0xf];
        }
        f.write_str(str::from_utf8(&text).expect("it is ASCII"))
    })
}

fn name(text: SourceText) -> String {
    text.name().unwrap_or_else(|| "unknown".into())
}

fn place(location: Option<crate::source::Location>) -> String {
    location.map_or_else(|| "unknown:0:0".into(), |location| location.to_string())
}

fn count(mapping: &Mapping) -> &dyn Display {
    mapping.count.as_ref().map_or(&"INF", |count| count)
}

fn argument(item: &Item) -> impl Display {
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
    let implicit = if item.has(MapFlags::IMPLICIT) { "(implicit)" } else { "" };
    fmt::from_fn(move |f| write!(f, "{kind}({})[{}] {implicit}", name(item.name), item.size))
}

fn existing(item: &Item, mapping: &Mapping, change: &str) -> impl Display {
    let (host, device) = (hex(item.begin as u64), hex(mapping.translate(item.begin)));
    let (size, count, holds) = (item.size, count(mapping), mapping.holds);
    let (dynamic, hold) = if item.has(MapFlags::HOLD) { ("", change) } else { (change, "") };
    fmt::from_fn(move |f| {
        write!(f, "with HstPtrBegin={host}, TgtPtrBegin={device}, Size={size}, ")?;
        write!(f, "DynRefCount={count}{dynamic}, HoldRefCount={holds}{hold}")
    })
}

/// Prints an event's line, if one of the bits asks for it.
fn print_event(number: usize, event: &Event, bits: u32) {
    let print = |line: fmt::Arguments| Lines::new().add(number, line);
    match event {
        Event::Created(mapping @ Mapping { host, base, device, holds, .. })
            if bits & MAPPING_CHANGED != 0 =>
        {
            let [base, begin, device] = [*base as u64, host.start as u64, *device].map(hex);
            let (size, count, name) = (host.len(), count(mapping), name(mapping.name));
            print(format_args!(
                "Creating new map entry with HstPtrBase={base}, HstPtrBegin={begin}, TgtAllocBegin={device}, \
                 TgtPtrBegin={device}, Size={size}, DynRefCount={count}, HoldRefCount={holds}, Name={name}"
            ))
        }
        Event::Removed(mapping @ Mapping { host, device, .. }) if bits & MAPPING_CHANGED != 0 => {
            let (begin, device, size, name) =
                (hex(host.start as u64), hex(*device), host.len(), name(mapping.name));
            print(format_args!(
                "Removing map entry with HstPtrBegin={begin}, TgtPtrBegin={device}, Size={size}, Name={name}"
            ))
        }
        Event::Acquired { item, mapping, counted, is_new: false } if bits & MAPPING_FOUND != 0 => {
            let implicit = if item.has(MapFlags::IMPLICIT) { " (implicit)" } else { "" };
            let found =
                existing(item, mapping, if *counted { " (incremented)" } else { " (update suppressed)" });
            print(format_args!("Mapping exists{implicit} {found}, Name={}", name(item.name)))
        }
        Event::Released { item, mapping, counted } if bits & MAPPING_FOUND != 0 => {
            let change = match (mapping.count == Some(0) && mapping.holds == 0, item.has(MapFlags::DELETE)) {
                _ if !counted => " (update suppressed)",
                (true, true) => " (reset, delayed deletion)",
                (true, false) => " (decremented, delayed deletion)",
                (false, true) => " (reset)",
                (false, false) => " (decremented)",
            };
            print(format_args!("Mapping exists {}", existing(item, mapping, change)))
        }
        Event::Absent(item) if bits & NO_COUNTERPART != 0 => {
            print(format_args!("variable {} does not have a valid device counterpart", name(item.name)))
        }
        Event::Copied(Transfer { route, to, from, bytes, name: text, .. }) if bits & TRANSFERS != 0 => {
            let (way, source, target) = match route {
                Route::HostToDevice => ("host to device", "HstPtr", "TgtPtr"),
                Route::DeviceToHost => ("device to host", "TgtPtr", "HstPtr"),
                Route::DeviceToDevice => return,
            };
            let (from, to, name) = (hex(*from), hex(*to), name(*text));
            print(format_args!(
                "Copying data from {way}, {source}={from}, {target}={to}, Size={bytes}, Name={name}"
            ))
        }
        _ => {}
    }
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
    let [teams, threads] = sizes
        .map(|sizes| sizes.map(|size| size.max(1)))
        .map(|[x, y, z]| fmt::from_fn(move |f| write!(f, "{x},{y},{z}")));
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
        let mut lines = Lines::new();
        for context in self.started() {
            let (mappings, mut add) =
                (context.mappings(), |line: fmt::Arguments| lines.add(context.number(), line));
            if mappings.is_empty() {
                add(format_args!("OpenMP Host-Device pointer mappings table empty"));
                continue;
            }
            add(format_args!(
                "OpenMP Host-Device pointer mappings after block at {}:",
                place(source.location())
            ));
            add(format_args!(
                "Host Ptr           Target Ptr         Size (B) DynRefCount HoldRefCount Declaration"
            ));
            for mapping @ Mapping { host, device, holds, .. } in &mappings {
                let declared = place(mapping.name.variable().map(|variable| variable.declared));
                let (size, count, name) = (host.len(), count(mapping), name(mapping.name));
                let (host, device) = (hex(host.start as u64), hex(*device));
                add(format_args!("{host} {device} {size:<8} {count:<11} {holds:<12} {name} at {declared}"));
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
        print_event(context.number(), event, self.0.info_bits.load(Ordering::Relaxed));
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
        let (mut lines, place) = (Lines::new(), place(activity.source.location()));
        lines.add(device, format_args!("{heading} at {place} with {} arguments:", items().count()));
        items().for_each(|item| lines.add(device, format_args!("{}", argument(item))));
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
