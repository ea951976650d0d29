//! Ties a loaded image's variables and functions to the host's, and gives it its services.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use outboard_device::{Batch, DeviceAddress, MemoryKind, Route};
use outboard_devlib::services::{self, HEAP_MARK};

use super::Modules;
use crate::context::Context;
use crate::error::Result;
use crate::event::{Global, Mapping};
use crate::library::{Entry, EntryKind, Library};
use crate::mail::Mail;
use crate::mapping::Lifetime;
use crate::report;
use crate::runtime::Runtime;

const WORD: usize = size_of::<u64>();

pub(crate) fn holds(image: &[u8], mark: &[u8]) -> bool {
    // SAFETY: both have those lengths.
    !unsafe { libc::memmem(image.as_ptr().cast(), image.len(), mark.as_ptr().cast(), mark.len()) }.is_null()
}

impl Runtime {
    /// Gives an image with Outboard's device library what its marks ask for.
    pub(super) fn serve(
        &self,
        context: &Context,
        modules: &mut Modules,
        image: &[u8],
        record: DeviceAddress,
    ) -> Result<Option<Arc<Mail>>> {
        if modules.heap.is_none() && holds(image, &HEAP_MARK) {
            modules.heap = Some((self.make_heap(context)?, self.keeps_heap_statistics()));
        }
        // A remote device's mailbox is its worker's.
        let wants_mail = Mail::is_wanted_by(image) && !context.info().is_remote();
        let mail = wants_mail.then(|| self.make_mailbox(context)).transpose()?;
        let services = services::Services {
            heap: modules.heap.as_ref().map_or(0, |(heap, _)| heap.whole.start),
            mailbox: mail.as_ref().map_or(0, |mail| mail.address),
            ..Default::default()
        };
        let mut batch = Batch::default();
        batch.copy(Route::HostToDevice, record, &raw const services as u64, size_of_val(&services));
        // SAFETY: the image's variable is such a record.
        unsafe { context.run(&mut batch)? };
        Ok(mail.map(Arc::new))
    }

    /// Enters an image's variables in the table, and tells it about its device.
    /// Gives the table of indirect calls, if there is one, and the new mappings.
    pub(super) fn install(
        &self,
        context: &Context,
        library: &Library,
        variables: &[(&Entry, Option<DeviceAddress>)],
        environment: Option<DeviceAddress>,
    ) -> Result<(Option<DeviceAddress>, Vec<Global>)> {
        let mut batch = Batch::default();
        let mut addresses: Vec<DeviceAddress> =
            variables.iter().map(|(_, address)| address.unwrap_or(0)).collect();
        for ((entry, _), address) in
            variables.iter().zip(&mut addresses).filter(|(_, address)| **address != 0)
        {
            let variable = *address;
            if entry.kind != EntryKind::Variable {
                batch.copy(Route::DeviceToHost, std::ptr::from_mut(address) as u64, variable, WORD);
            } else if self.rules().unified_memory && entry.name.to_bytes().ends_with(b"_decl_tgt_ref_ptr") {
                batch.copy(Route::HostToDevice, variable, entry.address as u64, WORD);
            }
        }
        // SAFETY: these are the image's variables, `addresses`, and variables of the open library.
        unsafe { context.run(&mut batch)? };

        let mut indirect: Vec<[u64; 2]> = Vec::new();
        let (mut memory, mut bound) = (context.memory(), Vec::new());
        for ((entry, _), &address) in variables.iter().zip(&addresses) {
            if address == 0 {
                let (path, name) = (&library.module.path, entry.name.to_string_lossy());
                report::warn(format!(
                    "the image in {path} lacks the variable '{name}', so device {} has no copy of it",
                    context.number()
                ));
                continue;
            }
            // A function has no size; a pointer to it matches its first byte.
            let size = if entry.kind == EntryKind::Function { 1 } else { entry.size };
            if entry.kind != EntryKind::Variable {
                indirect.extend(
                    (0..size).step_by(WORD).map(|at| [(entry.address + at) as u64, address + at as u64]),
                );
            }
            // Several libraries can define one inline variable. The first one's copy is the mapped one.
            let host = entry.address..entry.address + size;
            if memory.table.bind(host.clone(), address, Lifetime::Image, entry.source).is_ok() {
                bound.push((entry.kind, Mapping::permanent(host, address, entry.source)));
            }
        }
        drop(memory);

        let Some(environment) = environment else { return Ok((None, bound)) };
        indirect.sort_unstable();
        let bytes = size_of_val(&*indirect);
        let table = (bytes > 0).then(|| self.allocate(context, MemoryKind::Device, bytes)).transpose()?;
        batch.copy(Route::HostToDevice, table.unwrap_or(0), indirect.as_ptr() as u64, bytes);
        let (debug_bits, shared_bytes) =
            (u64::from(self.settings.device_debug_bits), u64::from(self.settings.shared_bytes));
        let record = [
            (self.device_count.load(Ordering::Relaxed) as u64) << 32 | debug_bits,
            shared_bytes << 32 | context.number() as u64,
            context.gpu.map_or(0, |gpu| gpu.clock_hertz),
            table.unwrap_or(0),
            indirect.len() as u64,
            context.gpu.map_or(0, |gpu| gpu.resident_warps.into()),
        ];
        batch.copy(Route::HostToDevice, environment, record.as_ptr() as u64, size_of_val(&record));
        // SAFETY: `indirect` and `record` are alive, and the rest is the image's variable and the new table.
        unsafe { context.run(&mut batch)? };
        Ok((table, bound))
    }
}
