//! Keeps track of which side holds the newest value of each mapped byte.
//!
//! On the host, a flagged byte that is not yet judged is one that a kernel has written. Kernels write the same
//! bytes again and again, so its two values are compared only when the host reads it, or the mapping ends.

use std::ops::Range;
use std::sync::Arc;

use outboard_device::Result;
use outboard_shadow::{
    ARMED, FLAGGED, JUDGED, WORD, disarm, low_bits, overlap, pieces, rearm, set_unwritten, suspect_runs,
    written,
};
use serde_bytes::ByteBuf;

use super::host_memory::Reader;
use super::ledger::{Data, Ledger, Mark, Origin, Site};
use super::{bounds, explain, observer};
use crate::copies::moved;
use crate::talk::{News, PIECE, Question};

impl Ledger {
    pub fn map(&mut self, device: usize, data: Data) {
        self.publish();
        ARMED.fill(data.host.clone(), true);
        FLAGGED.runs(data.host.clone(), false).for_each(|run| JUDGED.fill(run, false));
        self.records(device).insert(data);
    }

    /// Tells each worker what the host has written to its mappings.
    pub fn publish(&mut self) {
        let pages = written::take();
        let (mut reader, mut told) = (Reader::default(), Vec::new());
        for records in self.devices.values() {
            let (mut runs, mut bytes) = (Vec::new(), 0);
            for (data, part) in pages
                .iter()
                .flat_map(|pages| records.at_host(pages).map(|data| (data, overlap(pages, &data.host))))
            {
                for run in ARMED.runs(part, false) {
                    reader.read(run.clone(), |address, values| {
                        runs.push((data.on_device(address..address).start, ByteBuf::from(values)));
                        bytes += values.len() + WORD;
                        if bytes >= PIECE {
                            records.link.tell(&Question::HostWrote(std::mem::take(&mut runs)));
                            bytes = 0;
                        }
                    });
                    told.push(run);
                }
            }
            if !runs.is_empty() {
                records.link.tell(&Question::HostWrote(runs));
            }
        }
        told.into_iter().for_each(rearm);
    }

    /// Flags what a device has written, and reports its faults.
    pub fn collect(&mut self, device: usize) -> Result<()> {
        self.publish();
        self.snapshot.shrink();
        let Self { devices, snapshot, .. } = self;
        let Some(records) = devices.get_mut(&device) else { return Ok(()) };
        let News { written, faults } = records.link.ask(&Question::Collect)?;
        let (mut reader, mut changed) = (Reader::default(), Vec::new());
        for run in written {
            for data in records.at_device(&run) {
                let host = data.on_host(overlap(&run, &data.device));
                FLAGGED.runs(host.clone(), false).for_each(|new| snapshot.take(new, &mut reader));
                JUDGED.fill(host.clone(), false);
                FLAGGED.fill(host.clone(), true);
                changed.extend(Some(data.host.start).filter(|start| changed.last() != Some(start)));
            }
        }
        let writer = observer::current().map(|current| Arc::clone(&current.site));
        for host in changed {
            records.mappings.entry(host).and_modify(|data| data.writer.clone_from(&writer));
        }
        faults.into_iter().for_each(|(fault, count)| self.report_fault(device, &fault, count));
        Ok(())
    }

    /// Leaves flagged only those of a kernel's bytes in this part of a mapping that differ from the host's.
    pub fn compare(&self, device: usize, data: &Data, range: Range<usize>) -> Result<()> {
        let mut reader = Reader::default();
        for piece in pieces(range, PIECE) {
            let Some(start) = suspect_runs(piece.clone()).find_map(|run| JUDGED.find(run, false)) else {
                continue;
            };
            let mut values = Vec::with_capacity(piece.end - start);
            reader.read(start..piece.end, |_, read| values.extend_from_slice(read));
            let (end, question) = (
                start + values.len(),
                Question::Compare(data.on_device(start..start).start, ByteBuf::from(values)),
            );
            let changed: ByteBuf = self.devices[&device].link.ask(&question)?;
            for (at, changed) in (start..end).step_by(WORD).zip(changed.as_chunks().0) {
                let word = at..end.min(at + WORD);
                let is_same =
                    FLAGGED.load(word.clone()) & !JUDGED.load(word.clone()) & !u64::from_le_bytes(*changed);
                JUDGED.store(at, is_same & low_bits(word.len()), u64::MAX);
                FLAGGED.store(at, is_same, 0);
            }
        }
        Ok(())
    }

    /// The device's mapping if these two ranges are the same part of it.
    fn own_mapping(
        &mut self,
        device: usize,
        host: &Range<usize>,
        on_device: &Range<usize>,
    ) -> Option<&mut Data> {
        let (_, data) = self.records(device).mappings.range_mut(..=host.start).next_back()?;
        (host.end <= data.host.end && data.on_device(host.clone()) == *on_device).then_some(data)
    }

    fn is_mapped_elsewhere(&self, device: usize, host: &Range<usize>) -> bool {
        self.devices.iter().any(|(&other, records)| other != device && records.at_host(host).next().is_some())
    }

    pub fn copied_in(&mut self, device: usize, to: Range<usize>, from: Range<usize>) {
        // What came from unwritten device memory is no better when it goes back.
        let marks = self.marks.overlapping(&from).filter(|(_, mark)| !mark.is_dropped && mark.is_alive());
        let runs = marks
            .map(|(range, _)| overlap(range, &from))
            .filter(|range| self.snapshot.holds(range.clone()))
            .flat_map(suspect_runs);
        let unwritten: Vec<_> =
            runs.flat_map(|run| JUDGED.runs(run, true)).map(|run| moved(run, from.start, to.start)).collect();
        if !unwritten.is_empty() {
            self.records(device).link.tell(&Question::SetUnwritten(unwritten));
        }
        if let Some(data) = self.own_mapping(device, &from, &to) {
            data.has_moved = true;
            // The copies agree again, but a result that was dropped earlier is still lost.
            for word in pieces(from, WORD) {
                let (flagged, judged) = (FLAGGED.load(word.clone()), JUDGED.load(word.clone()));
                [FLAGGED, JUDGED].into_iter().for_each(|plane| plane.store(word.start, flagged ^ judged, 0));
            }
        }
    }

    pub fn copied_out(
        &mut self,
        device: usize,
        to: Range<usize>,
        from: Range<usize>,
        may_be_unwritten: bool,
    ) -> Result<()> {
        let is_to_own = self.own_mapping(device, &to, &from).map(|data| data.has_moved = true).is_some();
        let (link, question) =
            (&self.records(device).link, Question::Fetched { range: from.clone(), is_to_own });
        let mut unwritten: Vec<Range<usize>> = Vec::new();
        match may_be_unwritten {
            true => unwritten = link.ask(&question)?,
            false => link.tell(&question),
        }
        match is_to_own && !self.is_mapped_elsewhere(device, &to) {
            true => rearm(to.clone()),
            false => disarm(to.clone()),
        }
        let Some(data) = self.records(device).find(&from).filter(|_| !unwritten.is_empty()).cloned() else {
            return Ok(());
        };
        let mut reader = Reader::default();
        for run in unwritten.into_iter().map(|run| moved(run, from.start, to.start)) {
            self.snapshot.take(run.clone(), &mut reader);
            set_unwritten(run.clone());
            JUDGED.fill(run, true);
        }
        let site = observer::current().map(|current| Arc::clone(&current.site)).unwrap_or_default();
        self.marks.insert(
            to.clone(),
            Arc::new(Mark { device, data, site, is_dropped: false, frame: bounds::frame_of(to.start) }),
        );
        Ok(())
    }

    pub fn unmap(&mut self, device: usize, host: usize, site: &Arc<Site>) {
        let Some(mut data) = self.records(device).remove(host) else { return };
        let (host, is_shared) = (data.host.clone(), self.is_mapped_elsewhere(device, &data.host));
        // With several copies, the flags may stand for another device's writes.
        let is_last_word = !is_shared || data.writer.is_some();
        let is_dropped = is_last_word
            && self.compare(device, &data, host.clone()).is_ok()
            && suspect_runs(host.clone()).any(|run| JUDGED.find(run, false).is_some());
        data.released = Some(Arc::clone(site));
        if is_dropped {
            pieces(host.clone(), WORD)
                .for_each(|word| JUDGED.store(word.start, FLAGGED.load(word), u64::MAX));
            let mark = Mark {
                device,
                data: data.clone(),
                site: Arc::clone(site),
                is_dropped,
                frame: bounds::frame_of(host.start),
            };
            if data.has_moved {
                let note = explain::never_copied_back(self, &mark);
                self.report(note, 1);
            }
            self.marks.insert(host, Arc::new(mark));
        } else if !is_shared && !FLAGGED.any(host.clone()) {
            [ARMED, JUDGED].into_iter().for_each(|plane| plane.fill(host.clone(), false));
        }
        if data.origin == Origin::Mapped {
            self.records(device).others.insert(data.device.start, data);
        }
    }
}
