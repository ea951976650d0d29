//! Findings on the host, and notes.

use outboard_runtime::Item;
use outboard_shadow::watch::{Access, Purpose};

use crate::finding::{Finding, Kind};
use crate::program::bounds::{HostObject, Storage};
use crate::program::ledger::{Current, Data, Ledger, Mark, Origin, Site};

pub fn unfetched_read(ledger: &mut Ledger, device: usize, data: &Data, byte: usize) -> Finding {
    let writer = data.writer.clone().unwrap_or_default();
    let message = format!(
        "the host reads its stale copy of {}, at byte {}: the kernel at {} has changed it, and it has not been copied back",
        ledger.called(data),
        byte - data.host.start,
        ledger.at(&writer)
    );
    let fix = format!(
        "Put 'target update from({0})' before the read, or 'map(always, from: {0})' on the kernel.",
        data.item()
    );
    ledger.finding(Kind::StaleOnHost, device, Some(data), &writer, (message, fix))
}

pub fn marked_read(
    ledger: &mut Ledger,
    Mark { device, data, site, is_dropped, .. }: &Mark,
    byte: usize,
) -> Finding {
    let (called, item, at) = (ledger.called(data), data.item(), ledger.at(site));
    let place = if data.host.contains(&byte) {
        format!(", at byte {}", byte - data.host.start)
    } else {
        String::new()
    };
    if !is_dropped {
        let message = format!(
            "the host reads a value that nothing has written: it was copied back at {at} from an unwritten part of {called}{place}"
        );
        let fix = match data.origin {
            Origin::Mapped => format!(
                "Use 'map(tofrom: {item})' if the kernel writes only some of it, or copy back only what it writes."
            ),
            _ => "Fill the device memory first, or copy back only what a kernel writes.".into(),
        };
        return ledger.finding(Kind::UnwrittenResult, *device, Some(data), site, (message, fix));
    }
    let writer = ledger.at(&data.writer.clone().unwrap_or_default());
    let message = format!(
        "the host reads its stale copy of {called}{place}: the kernel at {writer} changed it, and the result was dropped at {at} without being copied back"
    );
    ledger.finding(Kind::StaleOnHost, *device, Some(data), site, (message, copy_back(data)))
}

fn copy_back(data: &Data) -> String {
    match data
        .released
        .as_ref()
        .is_some_and(|released| (&released.location, released.line) == (&data.made.location, data.made.line))
    {
        true => {
            format!("Use 'map(tofrom: {0})', or 'map(from: {0})' if the kernel only writes it.", data.item())
        }
        false => format!("Use 'map(from: {})' where the mapping ends, for the whole section.", data.item()),
    }
}

pub fn never_copied_back(ledger: &mut Ledger, mark: &Mark) -> Finding {
    let message = format!("{} was changed on the device, and never copied back", ledger.called(&mark.data));
    let fix = format!(
        "That is harmless for scratch data. Otherwise: {}",
        copy_back(&mark.data).replacen("Use", "use", 1)
    );
    ledger.finding(Kind::NeverCopiedBack, mark.device, Some(&mark.data), &mark.site, (message, fix))
}

pub fn left_at_exit(ledger: &mut Ledger, device: usize, data: &Data) -> Finding {
    let called = ledger.called(data);
    let (kind, words) = match data.origin {
        Origin::Allocated => (
            Kind::LeftAllocated,
            (
                format!("{called} were never freed"),
                "Call omp_target_free when they are no longer needed.".into(),
            ),
        ),
        _ => (
            Kind::LeftMapped,
            (
                format!("{called} was never released, and is still mapped at exit"),
                format!("Add 'target exit data map(release: {})'.", data.item()),
            ),
        ),
    };
    ledger.finding(kind, device, Some(data), &data.made, words)
}

pub fn host_overrun(
    ledger: &mut Ledger,
    device: Option<usize>,
    site: &Site,
    item: &Item,
    object: &HostObject,
) -> Finding {
    let (variable, range) = (item.name.name(), &object.range);
    let called = variable
        .as_ref()
        .map_or_else(|| format!("the section at {:#x}", item.begin), |name| format!("'{name}'"));
    let allocation = match &object.storage {
        Storage::Heap => format!("its allocation on the host, a heap block of {} bytes", range.len()),
        Storage::Variable(name) => {
            format!("its allocation on the host, the variable '{name}' of {} bytes", range.len())
        }
        Storage::Pages => "its allocation on the host, into memory that cannot be read".into(),
        Storage::Frame => "its allocation on the host, and its function's whole stack frame".into(),
    };
    let message = match range.start.checked_sub(item.begin).filter(|&bytes| bytes > 0) {
        Some(bytes) => format!("{called} ({} bytes) starts {bytes} bytes before {allocation}", item.size),
        None => format!(
            "{called} ({} bytes) runs {} bytes past the end of {allocation}",
            item.size,
            item.range().end - range.end
        ),
    };
    let fix = format!(
        "Shorten the section in the clause, as in 'map({}[first:length])', or allocate more. The second number is a count of elements, not an end or a size in bytes.",
        variable.as_deref().map_or("p", super::without_section)
    );
    let fix = if site.routine.is_some() {
        "Correct the length or the offset, which are in bytes.".into()
    } else {
        fix
    };
    Finding {
        device,
        variable,
        construct: ledger.place(site),
        ..Finding::new(Kind::HostOverrun, message, fix)
    }
}

pub fn bad_free(ledger: &mut Ledger, device: usize, site: &Site, address: usize) -> Finding {
    let routine = site.routine.unwrap_or("a routine");
    let owner = ledger
        .devices
        .iter()
        .find_map(|(&owner, records)| Some((owner, records.find(&(address..address + 1))?.clone())));
    let fix =
        "Free each allocation once, by the pointer and on the device that omp_target_alloc gave it with."
            .into();
    let (kind, cause) = match &owner {
        Some((_, data @ Data { released: Some(first), origin: Origin::Allocated, .. })) => (
            Kind::DoubleFree,
            format!("frees {} twice: they were already freed at {}", ledger.called(data), ledger.at(first)),
        ),
        Some((owner, data)) if *owner != device => (
            Kind::InvalidFree,
            format!("is given device {device} for {}, on device {owner}", ledger.called(data)),
        ),
        Some((_, data)) => (
            Kind::InvalidFree,
            format!(
                "is given a pointer that it cannot free, to byte {} of {}",
                address - data.device.start,
                ledger.called(data)
            ),
        ),
        None => {
            (Kind::InvalidFree, format!("is given {address:#x}, which is not an allocation on the device"))
        }
    };
    ledger.finding(
        kind,
        device,
        owner.as_ref().map(|(_, data)| data),
        site,
        (format!("{routine} {cause}"), fix),
    )
}

pub fn device_pointer_on_host(ledger: &mut Ledger, access: &Access, owner: Option<(usize, Data)>) -> Finding {
    let verb = if access.purpose == Purpose::Write { "writes" } else { "reads" };
    let fix = "Pass a device pointer only to kernels and device libraries. To get at the data, use omp_target_memcpy, or 'target update' and the host's own pointer outside 'use_device_ptr'.".into();
    let Some((device, data)) = owner else {
        return Finding::new(
            Kind::DevicePointerOnHost,
            format!("the host follows a device pointer: it {verb} {:#x}", access.address),
            fix,
        );
    };
    let message = format!(
        "the host follows a device pointer: it {verb} byte {} of {} in device memory",
        access.address - data.device.start,
        ledger.called(&data)
    );
    ledger.finding(Kind::DevicePointerOnHost, device, Some(&data), &data.made, (message, fix))
}

pub fn refused(ledger: &mut Ledger, current: Option<&Current>, text: &str) -> Finding {
    let (message, fix) = text.split_once('\n').unwrap_or((text, ""));
    let variable = current.and_then(|current| {
        current
            .items
            .iter()
            .filter_map(|item| item.name.name())
            .find(|name| message.contains(&format!("'{name}'")))
    });
    let construct = current.and_then(|current| ledger.place(&current.site));
    Finding { variable, construct, ..Finding::new(Kind::Refused, message.into(), fix.into()) }
}

pub fn unified_memory() -> Finding {
    let message = "the program requires unified_shared_memory, so its kernels may follow any host pointer, and nothing was checked";
    Finding::new(
        Kind::Unchecked,
        message.into(),
        "Build it without that requirement to check its map clauses.".into(),
    )
}
