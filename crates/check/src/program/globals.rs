//! Variables that are declared for the target.

use std::ops::Range;
use std::sync::Arc;

use object::{Object, ObjectSection, ObjectSymbol};
use outboard_device::{Batch, Device, Module, Route};
use outboard_runtime::EntryKind;
use outboard_runtime::event::Image;
use outboard_shadow::{disarm, pieces};

use super::host_memory::Reader;
use super::ledger::{Data, Ledger, Origin};
use crate::talk::{PIECE, Question};

/// A relocation or a constructor may give a word another value on each side.
const WORD: usize = size_of::<usize>();

impl Ledger {
    pub fn add_globals(&mut self, device: usize, image: &Image) {
        let file = object::File::parse(image.bytes).ok();
        let symbols: std::collections::BTreeMap<_, _> = file
            .iter()
            .flat_map(|file| file.dynamic_symbols())
            .filter_map(|symbol| Some((symbol.name().ok()?, symbol)))
            .collect();
        for (_, mapping) in image
            .variables
            .iter()
            .filter(|(kind, mapping)| *kind == EntryKind::Variable && !mapping.host.is_empty())
        {
            // The pointer to a `link` variable is the runtime's to set.
            let Some(name) = mapping.name.name().filter(|name| !name.ends_with("_decl_tgt_ref_ptr")) else {
                continue;
            };
            let initial = symbols.get(&*name).and_then(|symbol| {
                let section = file.as_ref()?.section_by_index(symbol.section_index()?).ok()?;
                Some(
                    section
                        .data()
                        .ok()?
                        .get((symbol.address() - section.address()) as usize..)
                        .unwrap_or_default(),
                )
            });
            let data = Data::new(
                Some(outboard_symbols::demangle(&name).into()),
                Origin::Global(image.module),
                mapping,
                Arc::default(),
            );
            self.records(device).link.tell(&Question::TrackGlobal(data.device.clone()));
            self.map(device, data.clone());
            initial.into_iter().for_each(|initial| self.find_early_writes(device, &data, initial));
        }
    }

    /// The host may have changed a variable before the image was loaded, and nothing watched it then.
    /// `initial` is what the image's file gives the variable, with zeros to follow.
    fn find_early_writes(&mut self, device: usize, data: &Data, initial: &[u8]) {
        let mut reader = Reader::default();
        for piece in pieces(data.host.clone(), PIECE) {
            let mut first: Vec<u8> = initial
                .get(piece.start - data.host.start..)
                .unwrap_or_default()
                .iter()
                .take(piece.len())
                .copied()
                .collect();
            first.resize(piece.len(), 0);
            let mut on_host = Vec::new();
            reader.read(piece.clone(), |_, values| on_host.extend_from_slice(values));
            if on_host == first || on_host.len() < first.len() {
                continue;
            }
            let (mut on_device, mut batch) = (vec![0u8; piece.len()], Batch::default());
            batch.copy(
                Route::DeviceToHost,
                on_device.as_mut_ptr() as u64,
                data.on_device(piece.clone()).start as u64,
                piece.len(),
            );
            // SAFETY: both sides have the piece's length.
            if unsafe { self.records(device).link.device.run(&batch) }.is_err() {
                return;
            }
            for word in pieces(piece.clone(), WORD) {
                let at: Range<usize> = word.start - piece.start..word.end - piece.start;
                if on_device[at.clone()] == first[at.clone()] && on_host[at.clone()] != first[at] {
                    disarm(word);
                }
            }
        }
    }

    pub fn forget_globals(&mut self, device: usize, module: Module) {
        let records = self.records(device);
        let globals = records.mappings.values().filter(|data| data.origin == Origin::Global(module));
        for Data { host, device, .. } in globals.cloned().collect::<Vec<_>>() {
            records.remove(host.start);
            records.link.tell(&Question::ForgetGlobal(device));
        }
    }
}
