//! Fails each call of a worker's device, and each message, in turn. Every run gives the right answer or one
//! clear error, and leaves no memory and no thread behind.

mod device;
mod wires;

use std::sync::atomic::{AtomicIsize, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use outboard_device::*;
use outboard_worker::{Connection, RemoteDevice, Transport, serve};

use crate::device::{Faulty, INJECTED};
use crate::wires::{Cut, Hub};

const PATIENCE: Duration = Duration::from_secs(60);
/// Two pieces of a staged copy.
const BYTES: usize = 1_100_000;

/// Counts down to the one event that fails.
pub struct Fuse(AtomicIsize);

impl Fuse {
    fn after(events: isize) -> Arc<Self> {
        Arc::new(Self(events.into()))
    }

    fn blows(&self) -> bool {
        self.0.fetch_sub(1, SeqCst) == 0
    }

    fn is_blown(&self) -> bool {
        self.0.load(SeqCst) < 0
    }
}

struct Block<'a>(&'a RemoteDevice, DeviceAddress);

impl<'a> Block<'a> {
    fn on(device: &'a RemoteDevice) -> Result<Self> {
        Ok(Self(device, device.allocate(MemoryKind::Device, BYTES)?))
    }
}

impl Drop for Block<'_> {
    fn drop(&mut self) {
        // SAFETY: it was allocated so, and each batch has ended.
        unsafe { self.0.free(MemoryKind::Device, self.1, BYTES) }
    }
}

/// Moves data by every way there is, through a kernel, and checks what comes back.
fn work(first: &RemoteDevice, second: &RemoteDevice, seed: u8) -> Result<()> {
    extern "C" fn double(word: &AtomicU64) {
        word.fetch_add(word.load(SeqCst), SeqCst);
    }
    let module =
        first.load(Load { key: double as *const () as u64, bytes: vec![0; 99], device_number: 0 })?;
    first.run_phase(module, Phase::Constructors)?;
    assert!(first.variable(module, c"absent")?.is_none());
    let kernel = first.kernel(module, c"double")?.expect("the module has it");
    let (here, there) = (Block::on(first)?, Block::on(second)?);
    let mut sent = (0..251).map(|byte| byte ^ seed).collect::<Vec<u8>>().repeat(BYTES / 251 + 1);
    let (mut word, mut batch) = (21u64, Batch::default());
    batch.copy(Route::HostToDevice, here.1, sent.as_ptr() as u64, BYTES);
    batch.copy(Route::HostToDevice, here.1, &raw const word as u64, 8);
    batch.launch = Launch { kernel, words: vec![here.1], ..Launch::default() };
    batch.ops.push(Op::Launch);
    batch.copy(Route::DeviceToHost, &raw mut word as u64, here.1, 8);
    // SAFETY: each range lies in its block.
    unsafe { first.run(&batch)? };
    assert_eq!(word, 42);
    sent[..8].copy_from_slice(&word.to_le_bytes());

    let (mut whole, mut half) = (vec![0u8; BYTES], vec![0u8; BYTES / 2]);
    let rows = Shape::new(BYTES / 8, [Dimension { count: 4, to_stride: BYTES / 8, from_stride: BYTES / 4 }]);
    batch = Batch { source_fabric: first.info().fabric, ..Batch::default() };
    batch.copy(Route::DeviceToDevice, there.1, here.1, BYTES);
    batch.copy(Route::DeviceToHost, whole.as_mut_ptr() as u64, there.1, BYTES);
    batch.strided_copy(Route::DeviceToHost, half.as_mut_ptr() as u64, there.1, rows.unwrap());
    // SAFETY: as above.
    unsafe { second.run(&batch)? };
    assert!(whole == sent[..BYTES]);
    assert!(half.chunks(BYTES / 8).zip(sent.chunks(BYTES / 4)).all(|(row, source)| source.starts_with(row)));
    Ok(())
}

/// The errors of three threads that work at once.
fn errors_of_work(devices: &[RemoteDevice]) -> Vec<String> {
    thread::scope(|scope| {
        let device = |index: u8| &devices[usize::from(index) % devices.len()];
        let threads = [0, 1, 2].map(|seed| scope.spawn(move || work(device(seed), device(seed + 1), seed)));
        threads.into_iter().filter_map(|thread| Some(thread.join().unwrap().err()?.to_string())).collect()
    })
}

#[derive(Clone, Copy, Debug)]
enum Way {
    Socket,
    Network,
}

/// Gives the devices of new workers. Every other one is reached as a GPU's memory is.
fn connect(
    way: Way,
    calls: &Arc<Fuse>,
    messages: &Arc<Fuse>,
) -> (Vec<Arc<Faulty>>, Result<Vec<RemoteDevice>>) {
    let links: Vec<(Box<dyn Transport>, Arc<dyn Transport>)> = match way {
        Way::Socket => vec![Cut::pair(messages)],
        Way::Network => Hub::links(2, messages),
    };
    let (mut far_devices, mut near_ends) = (Vec::new(), Vec::new());
    for (near, far) in links {
        let device = Arc::new(Faulty::new(calls, far_devices.len() % 2 == 0));
        let devices = vec![Arc::clone(&device) as Arc<dyn Device>];
        // SAFETY: the work uses only what it allocates.
        thread::spawn(move || unsafe { serve(far, devices, Box::new(|_| Ok(Vec::new()))) });
        far_devices.push(device);
        near_ends.push(near);
    }
    let first_device = |near| Ok((Connection::open(near)?.devices()?.remove(0), "a worker".into()));
    (far_devices, near_ends.into_iter().map(first_device).collect::<Result<_>>().map(RemoteDevice::join))
}

fn await_the_end_of(far_devices: &[Arc<Faulty>]) {
    let start = Instant::now();
    while far_devices.iter().any(|device| Arc::strong_count(device) > 1) {
        assert!(start.elapsed() < PATIENCE, "a worker has outlived its program");
        thread::sleep(Duration::from_micros(200));
    }
}

/// Runs the trial with a fuse of each length, until one holds. Gives the number that blew.
fn sweep(way: Way, trial: fn(Way, &Arc<Fuse>)) -> isize {
    let holds = |&events: &isize| {
        let (fuse, (ended, end)) = (Fuse::after(events), mpsc::channel());
        thread::spawn(move || {
            trial(way, &fuse);
            ended.send(!fuse.is_blown())
        });
        end.recv_timeout(PATIENCE).unwrap_or_else(|cause| panic!("{way:?}, event {events}: {cause}"))
    };
    (0..).find(holds).unwrap()
}

fn a_call_fails(way: Way, fuse: &Arc<Fuse>) {
    let (far_devices, devices) = connect(way, fuse, &Fuse::after(isize::MAX));
    let devices = devices.unwrap();
    let errors = errors_of_work(&devices);
    assert_eq!(errors, vec![INJECTED; fuse.is_blown().into()]);
    if fuse.is_blown() {
        assert_eq!(work(&devices[0], &devices[devices.len() - 1], 9), Ok(()));
    }
    for (device, far) in devices.iter().zip(&far_devices) {
        // The worker has taken each earlier request when it answers.
        device.connection().ask_extension(Vec::new()).unwrap();
        assert_eq!(far.held_bytes.load(SeqCst), 0);
    }
    drop(devices);
    await_the_end_of(&far_devices);
}

fn a_message_is_lost(way: Way, fuse: &Arc<Fuse>) {
    let (far_devices, devices) = connect(way, &Fuse::after(isize::MAX), fuse);
    let errors = devices.map_or_else(
        |error| vec![error.to_string()],
        |devices| {
            let mut errors = errors_of_work(&devices);
            errors.extend(
                devices[0].connection().ask_extension(Vec::new()).err().map(|error| error.to_string()),
            );
            errors
        },
    );
    assert_eq!(errors.is_empty(), !fuse.is_blown());
    assert!(errors.iter().all(|error| error == "its worker process has ended"), "{errors:?}");
    await_the_end_of(&far_devices);
}

#[test]
fn each_call_of_the_device_fails_in_turn() {
    assert!(sweep(Way::Socket, a_call_fails) > 30 && sweep(Way::Network, a_call_fails) > 30);
}

#[test]
fn the_worker_dies_at_each_message_in_turn() {
    assert!(sweep(Way::Socket, a_message_is_lost) > 60 && sweep(Way::Network, a_message_is_lost) > 60);
}
