//! The callbacks and trace records of constructs, and of the operations within them and within routines.

use std::cell::Cell;
use std::ffi::{c_int, c_uint};
use std::sync::Arc;

use outboard_device::Route;
use outboard_runtime::event::{Activity, Event, Kind, Launched, Mapping, Timing};
use outboard_runtime::{Context, Item, MapFlags};

use super::abi::*;
use super::buffers::{self, now};
use super::devices::Device;
use super::{Tool, dispatch, unique_id};
use crate::runtime;

const NO_DEVICE: c_int = -1;

thread_local! {
    /// The innermost activity's region, or null.
    static CURRENT: Cell<*const Region> = const { Cell::new(std::ptr::null()) };
}

/// Stays at one address while its activity lasts, since the tool may keep pointers to its data.
#[derive(Default)]
struct Region {
    outer: *const Region,
    data: Cell<Data>,
    id: Cell<Id>,
    operation: Cell<Id>,
    /// Whether the tool has heard an operation begin, and not yet end.
    is_in_operation: Cell<bool>,
    maps: Cell<Maps>,
}

/// The items that a construct has mapped, as the arrays that the tool gets.
#[derive(Default)]
pub struct Maps {
    host: Vec<u64>,
    device: Vec<u64>,
    bytes: Vec<usize>,
    flags: Vec<c_uint>,
}

/// What an event's callbacks need to know of its surroundings.
struct Scope<'a> {
    tool: &'a Tool,
    activity: &'a Activity,
    region: &'a Region,
    device: &'a Device,
}

fn in_scope(tool: &Tool, activity: &Activity, device: Option<usize>, work: impl FnOnce(Scope)) {
    // SAFETY: a region is freed only by `end`, after it has stopped being current.
    if let Some((region, device)) = unsafe { CURRENT.get().as_ref() }.zip(device).filter(|_| tool.is_active())
    {
        work(Scope { tool, activity, region, device: tool.devices.ready(tool, device) });
    }
}

pub fn begin(tool: &Tool, activity: &Activity) {
    CURRENT.set(Box::into_raw(Box::new(Region { outer: CURRENT.get(), ..Region::default() })));
    in_scope(tool, activity, activity.device, |scope| scope.construct(BEGIN));
}

pub fn end(tool: &Tool, activity: &Activity) {
    in_scope(tool, activity, activity.device, |scope| {
        scope.report_maps();
        scope.construct(END);
    });
    if !CURRENT.get().is_null() {
        // SAFETY: `begin` made it, and nothing borrows it now.
        CURRENT.set(unsafe { Box::from_raw(CURRENT.get().cast_mut()) }.outer);
    }
}

/// Of the copies that a GPU gets at once, only the first begins here, so that operations never overlap.
pub fn before(tool: &Tool, activity: &Activity, context: &Context, event: &Event) {
    in_scope(tool, activity, Some(context.number()), |scope| scope.start(event));
}

pub fn after(tool: &Tool, activity: &Activity, context: &Context, event: &Event, timing: Timing) {
    in_scope(tool, activity, Some(context.number()), |scope| match event {
        Event::Acquired { item, mapping, .. } => scope.note_map(item, mapping, map::ALLOC),
        Event::Released { item, mapping, .. } if activity.kind == Kind::ExitData => {
            scope.note_map(
                item,
                mapping,
                if item.has(MapFlags::DELETE) { map::DELETE } else { map::RELEASE },
            );
        }
        _ => {
            scope.start(event);
            scope.finish(event, timing);
        }
    });
}

impl Scope<'_> {
    fn construct(&self, endpoint: c_int) {
        let Self { tool, activity, region, device } = *self;
        let kind = match activity.kind {
            Kind::Target => target::REGION,
            Kind::EnterData => target::ENTER_DATA,
            Kind::ExitData => target::EXIT_DATA,
            Kind::Update => target::UPDATE,
            Kind::Routine(_) => return,
        } + if activity.is_nowait { target::NOWAIT } else { 0 };
        let (number, task, caller) = (device.number(), (tool.task_data)(), activity.caller);
        let is_told = dispatch!(tool, TARGET_EMI, (
            kind => c_int, endpoint => c_int, number => c_int, task => *mut Data,
            (tool.target_task_data)() => *mut Data, region.data.as_ptr() => *mut Data, caller => usize
        ));
        if endpoint == BEGIN {
            // Records carry the value that the tool chose, which is how it finds their construct.
            region.id.set(Some(region.data.get()).filter(|&chosen| chosen != 0).unwrap_or_else(unique_id));
        }
        let id = region.id.get();
        if !is_told {
            dispatch!(tool, TARGET, (
                kind => c_int, endpoint => c_int, number => c_int, task => *mut Data, id => Id, caller => usize
            ));
        }
        // SAFETY: libomp gives null, or the data of the task that this thread is running.
        let task = unsafe { task.as_ref() }.map_or(0, |data| *data);
        let target = TargetRecord { kind, endpoint, device: number, task, target: id, caller };
        device.trace.add([TARGET, TARGET_EMI], now(), id, None, Body { target });
    }

    fn note_map(&self, item: &Item, mapping: &Mapping, if_not_copied: c_uint) {
        if !buffers::is_wanted()
            && [MAP_EMI, MAP].into_iter().all(|event| self.tool.callback(event).is_none())
        {
            return;
        }
        let flag = |own, theirs| if item.has(own) { theirs } else { 0 };
        let copies = flag(MapFlags::TO, map::TO) | flag(MapFlags::FROM, map::FROM);
        let mut maps = self.region.maps.take();
        maps.host.push(item.begin as u64);
        maps.device.push(mapping.translate(item.begin));
        maps.bytes.push(item.size);
        maps.flags
            .push(flag(MapFlags::IMPLICIT, map::IMPLICIT) | if copies == 0 { if_not_copied } else { copies });
        self.region.maps.set(maps);
    }

    fn report_maps(&self) {
        let Self { tool, region, device, .. } = *self;
        let Some(maps) = Some(region.maps.take()).filter(|maps| !maps.host.is_empty()).map(Arc::new) else {
            return;
        };
        let map = MapRecord {
            target: region.id.get(),
            count: maps.host.len() as c_uint,
            host: maps.host.as_ptr(),
            device: maps.device.as_ptr(),
            bytes: maps.bytes.as_ptr(),
            flags: maps.flags.as_ptr(),
            caller: self.activity.caller,
        };
        // The two forms differ only in their first argument.
        [(MAP_EMI, region.data.as_ptr() as u64), (MAP, map.target)].into_iter().any(|(event, first)| {
            dispatch!(tool, event, (
                first => u64, map.count => c_uint, map.host => *const u64, map.device => *const u64,
                map.bytes => *const usize, map.flags => *const c_uint, map.caller => usize
            ))
        });
        device.trace.add([MAP, MAP_EMI], now(), map.target, Some(&maps), Body { map });
    }

    fn start(&self, event: &Event) {
        let Self { tool, region, .. } = *self;
        let operation = self.describe(event);
        if (operation.is_none() && !matches!(event, Event::Launched(_)))
            || region.is_in_operation.replace(true)
        {
            return;
        }
        let id = unique_id();
        region.operation.set(id);
        if let Event::Launched(launched) = event {
            self.report_maps();
            if !self.submit(BEGIN, launched) {
                dispatch!(tool, SUBMIT, (region.id.get() => Id, id => Id, launched.asked[0][0] => c_uint));
            }
        } else if let Some(operation) = operation.filter(|operation| !self.operate(BEGIN, operation)) {
            let OperationRecord { kind, from, from_device, to, to_device, bytes, caller, .. } = operation;
            dispatch!(tool, DATA_OP, (
                region.id.get() => Id, id => Id, kind => c_int, from => u64, from_device => c_int,
                to => u64, to_device => c_int, bytes => usize, caller => usize
            ));
        }
    }

    fn finish(&self, event: &Event, timing: Timing) {
        let Self { region, device, .. } = *self;
        let end = if timing.end == 0 { now() } else { timing.end };
        let (forms, body) = if let Event::Launched(launched) = event {
            self.submit(END, launched);
            let granted_teams = launched
                .grid
                .map_or(timing.grid[0], |([teams, _], _)| teams.into_iter().fold(1, u32::saturating_mul));
            let kernel = KernelRecord {
                id: region.operation.get(),
                requested_teams: launched.asked[0][0],
                granted_teams,
                end,
            };
            ([SUBMIT, SUBMIT_EMI], Body { kernel })
        } else if let Some(operation) = self.describe(event) {
            self.operate(END, &operation);
            (
                [DATA_OP, DATA_OP_EMI],
                Body { operation: OperationRecord { id: region.operation.get(), end, ..operation } },
            )
        } else {
            return;
        };
        region.is_in_operation.set(false);
        device.trace.add(forms, end - timing.busy, region.id.get(), None, body);
    }

    fn submit(&self, endpoint: c_int, launched: &Launched) -> bool {
        dispatch!(self.tool, SUBMIT_EMI, (
            endpoint => c_int, self.region.data.as_ptr() => *mut Data,
            self.region.operation.as_ptr() => *mut Id, launched.asked[0][0] => c_uint
        ))
    }

    fn operate(&self, endpoint: c_int, operation: &OperationRecord) -> bool {
        let OperationRecord { kind, from, from_device, to, to_device, bytes, caller, .. } = *operation;
        dispatch!(self.tool, DATA_OP_EMI, (
            endpoint => c_int, (self.tool.target_task_data)() => *mut Data, self.region.data.as_ptr() => *mut Data,
            self.region.operation.as_ptr() => *mut Id, kind => c_int, from => u64, from_device => c_int,
            to => u64, to_device => c_int, bytes => usize, caller => usize
        ))
    }

    /// The data operation that an event is, if any. OpenMP 5.2 has none for a fill.
    fn describe(&self, event: &Event) -> Option<OperationRecord> {
        let (own, host) = (self.device.number(), runtime().started().count() as c_int);
        let pair = |kind, mapping: &Mapping| {
            (kind, (mapping.host.start as u64, host), (mapping.device, own), mapping.host.len())
        };
        let (kind, (from, from_device), (to, to_device), bytes) = match event {
            Event::Created(mapping) => pair(operation::ALLOCATE, mapping),
            Event::Associated(mapping) => pair(operation::ASSOCIATE, mapping),
            Event::Disassociated(mapping) => pair(operation::DISASSOCIATE, mapping),
            Event::Allocated { address, bytes, .. } => {
                (operation::ALLOCATE, (0, host), (*address, own), *bytes)
            }
            Event::Removed(mapping) => {
                (operation::DELETE, (mapping.device, own), (0, NO_DEVICE), mapping.host.len())
            }
            Event::Freeing { address, bytes } => {
                (operation::DELETE, (*address, own), (0, NO_DEVICE), (*bytes)?)
            }
            Event::Copied(copy) => {
                let (kind, from, to) = match copy.route {
                    Route::HostToDevice => (operation::TO_DEVICE, host, own),
                    Route::DeviceToHost => (operation::FROM_DEVICE, own, host),
                    Route::DeviceToDevice => {
                        (operation::FROM_DEVICE, copy.peer.map_or(own, |peer| peer as c_int), own)
                    }
                };
                let is_async = matches!(self.activity.kind, Kind::Routine(name) if name.ends_with("_async"));
                (
                    kind + if is_async { operation::ASYNC } else { 0 },
                    (copy.from, from),
                    (copy.to, to),
                    copy.bytes,
                )
            }
            _ => return None,
        };
        Some(OperationRecord {
            id: 0,
            kind,
            from,
            from_device,
            to,
            to_device,
            bytes,
            end: 0,
            caller: self.activity.caller,
        })
    }
}
