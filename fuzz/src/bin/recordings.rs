//! Reads a recording, and restores and compares its memory as a replay does. No kernel runs.
//!
//! An input is a whole file, or else a launch and an outcome in JSON and then the contents of their
//! blocks. Those are stored with true checksums, which no mutation would find.

#![no_main]

use std::collections::HashMap;
use std::ffi::CStr;
use std::io::Write;
use std::ops::Range;
use std::sync::{LazyLock, Mutex};

use outboard_device::*;
use outboard_record::format::{Landmark, Launch, Outcome, Part, Reader, Recorded, Snapshot, Writer};
use outboard_record::recorder::Pattern;
use outboard_record::replay::{Scene, Tolerance};
use tempfile::NamedTempFile;

/// Larger snapshots keep the pieces that they name.
const LARGEST: u64 = 32 << 10;
const MOVED_TO: u64 = 0x7000_0000_0000;

static FILE: LazyLock<NamedTempFile> = LazyLock::new(|| NamedTempFile::new_in("/dev/shm").unwrap());

/// Memory at any address.
#[derive(Default)]
struct Anywhere {
    info: DeviceInfo,
    has_recorded_addresses: bool,
    allocated: Mutex<u64>,
    copies: Mutex<HashMap<u64, Vec<u8>>>,
}

impl Device for Anywhere {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocate(&self, _: MemoryKind, bytes: usize) -> Result<DeviceAddress> {
        let mut allocated = self.allocated.lock().unwrap();
        let end = Some(*allocated + bytes as u64).filter(|&end| end < 1 << 40);
        Ok(MOVED_TO + std::mem::replace(&mut *allocated, end.ok_or(DeviceError::OutOfMemory)?))
    }

    fn allocate_at(&self, _: Range<DeviceAddress>) -> Result<bool> {
        Ok(self.has_recorded_addresses)
    }

    unsafe fn submit(&self, batch: &Batch) -> Result<Option<Ticket>> {
        let mut copies = self.copies.lock().unwrap();
        for op in &batch.ops {
            match *op {
                Op::Copy { route: Route::HostToDevice, to, from, bytes } => {
                    // SAFETY: the caller vouches for the host's side.
                    copies.insert(to, unsafe { std::slice::from_raw_parts(from as _, bytes) }.to_vec());
                }
                Op::Copy { to, from, bytes, .. } => {
                    let held = copies.get(&from).map_or(&[][..], |held| &held[..held.len().min(bytes)]);
                    // SAFETY: as above.
                    unsafe { (to as *mut u8).copy_from(held.as_ptr(), held.len()) }
                }
                _ => {}
            }
        }
        Ok(None)
    }

    fn suitability(&self, _: &image::Target) -> Option<u32> {
        unreachable!()
    }

    fn load(&self, _: Load) -> Result<Module> {
        unreachable!()
    }

    unsafe fn unload(&self, _: Module) {}

    fn variable(&self, _: Module, _: &CStr) -> Result<Option<Variable>> {
        unreachable!()
    }

    fn kernel(&self, _: Module, _: &CStr) -> Result<Option<KernelInfo>> {
        unreachable!()
    }

    unsafe fn free(&self, _: MemoryKind, _: DeviceAddress, _: usize) {}

    fn pin(&self, _: usize, _: Option<usize>) -> Result<()> {
        unreachable!()
    }

    fn wait(&self, _: Ticket) -> Result<()> {
        unreachable!()
    }
}

fn store(writer: &Writer, snapshot: &mut Snapshot, contents: &[u8]) {
    let blocks = || snapshot.blocks.iter();
    let is_small = blocks().all(|block| block.address < 1 << 62 && block.bytes < LARGEST)
        && blocks().map(|block| block.bytes).sum::<u64>() < LARGEST;
    if is_small {
        let fetch = |parts: &[Part], into: &mut Vec<u8>| {
            let bytes = parts.iter().map(|part| part.bytes).sum();
            *into = contents[..contents.len().min(bytes)].to_vec();
            into.resize(bytes, 0);
            Ok(())
        };
        *snapshot = writer.snapshot(snapshot.blocks.clone(), fetch).unwrap();
    }
}

fn write(input: &[u8]) {
    let mut file = FILE.reopen().unwrap();
    file.set_len(0).unwrap();
    let mut entries = serde_json::Deserializer::from_slice(input).into_iter::<(Launch, Outcome)>();
    let Some(Ok((mut launch, mut outcome))) = entries.next() else { return file.write_all(input).unwrap() };
    let (writer, contents) = (Writer::new(file).unwrap(), &input[entries.byte_offset()..]);
    let (before, after) = contents.split_at(contents.len() / 2);
    launch.image = writer.put(b"image").unwrap();
    store(&writer, &mut launch.before, before);
    outcome.after.iter_mut().for_each(|snapshot| store(&writer, snapshot, after));
    writer.commit_outcome(writer.commit_launch(&launch, 1).unwrap(), &outcome).unwrap();
}

fn replay(reader: &Reader, recorded: &Recorded, has_recorded_addresses: bool) -> Option<()> {
    let (launch, device) = (&recorded.launch, Anywhere { has_recorded_addresses, ..Anywhere::default() });
    let mut scene = Scene::new(reader, launch, &device).ok()?;
    let shift = if has_recorded_addresses { 0 } else { 1 << 20 };
    let moved = |old: &Landmark| Landmark { address: old.address + shift, ..old.clone() };
    scene.relocation.add_image(launch, &launch.landmarks.iter().map(moved).collect::<Vec<_>>()).ok()?;
    scene.restore().ok()?;
    let mut heap: Vec<_> = launch.before.heap_blocks().map(|block| scene.now(block)).collect();
    heap.sort_by_key(|block| block.start);
    let tolerance = Tolerance { relative: 1e-3, is_single: has_recorded_addresses };
    scene.compare(recorded.after()?, &heap, tolerance).ok().map(drop)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    write(input);
    let Ok(reader) = Reader::open(FILE.path()) else { return };
    if reader.check().is_err() {
        return;
    }
    for listed in &reader.launches {
        let recorded = &reader.recorded(listed).unwrap();
        let pattern = recorded.launch.program.parse::<Pattern>();
        pattern.into_iter().for_each(|pattern| _ = pattern.selects(&recorded.launch.kernel));
        _ = [true, false].map(|has_recorded_addresses| replay(&reader, recorded, has_recorded_addresses));
    }
});
