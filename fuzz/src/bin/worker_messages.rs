//! The worker protocol. The first byte chooses the reader: a worker, a program, or a rank that reads the
//! greetings. Each message follows as two bytes of length and its contents.

#![no_main]

use std::ffi::CStr;
use std::hint::black_box;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use outboard_device::image::Target;
use outboard_device::*;
use outboard_worker::{Channel, Connection, Network, RemoteDevice, Transport, serve};

/// The other end, which says what the input does.
struct Script {
    messages: Mutex<std::vec::IntoIter<Vec<u8>>>,
    pieces: AtomicUsize,
}

impl Script {
    fn new(mut bytes: &[u8]) -> Self {
        let messages = std::iter::from_fn(|| {
            let (length, rest) = bytes.split_first_chunk()?;
            let message;
            (message, bytes) = rest.split_at(rest.len().min(u16::from_le_bytes(*length).into()));
            Some(message.to_vec())
        });
        Self { messages: Mutex::new(messages.collect::<Vec<_>>().into_iter()), pieces: AtomicUsize::new(0) }
    }

    fn piece(&self) -> io::Result<()> {
        if self.pieces.fetch_add(1, Relaxed) < 3 { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }
}

impl Transport for Script {
    fn send(&self, _: &[u8]) -> io::Result<()> {
        Ok(())
    }

    fn receive(&self, message: &mut Vec<u8>) -> io::Result<()> {
        *message = self.messages.lock().unwrap().next().ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok(())
    }

    fn await_message(&self, _: &dyn Fn() -> bool) -> bool {
        true
    }

    fn network(&self) -> Option<&dyn Network> {
        Some(self)
    }
}

impl Network for Script {
    fn members(&self) -> [u32; 2] {
        [0, 1]
    }

    unsafe fn send_piece(&self, _: Channel, memory: *const u8, bytes: usize) -> io::Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { touch(memory as u64, bytes, false) };
        self.piece()
    }

    unsafe fn receive_piece(&self, _: Channel, memory: *mut u8, bytes: usize) -> io::Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { touch(memory as u64, bytes, true) };
        self.piece()
    }
}

/// # Safety
/// The range is valid.
unsafe fn touch(start: u64, bytes: usize, writes: bool) {
    for place in [0, bytes.saturating_sub(1)].into_iter().take(bytes).map(|at| (start + at as u64) as *mut u8)
    {
        // SAFETY: passed on from the caller.
        unsafe {
            if writes {
                place.write_volatile(0xff)
            } else {
                _ = place.cast::<std::mem::MaybeUninit<u8>>().read_volatile()
            }
        }
    }
}

/// A program vouches for its device addresses, so only the host's side of a copy is followed.
struct Hollow(DeviceInfo);

impl Device for Hollow {
    fn info(&self) -> &DeviceInfo {
        &self.0
    }

    fn suitability(&self, target: &Target) -> Option<u32> {
        target.to_string().len().try_into().ok()
    }

    fn load(&self, image: Load) -> Result<Module> {
        Ok(Module(image.key))
    }

    unsafe fn unload(&self, _: Module) {}

    fn variable(&self, module: Module, name: &CStr) -> Result<Option<Variable>> {
        Ok(Some(Variable { address: module.0, bytes: name.count_bytes() }))
    }

    fn kernel(&self, _: Module, name: &CStr) -> Result<Option<KernelInfo>> {
        Err(DeviceError::Failed(name.to_string_lossy().into()))
    }

    fn allocate(&self, _: MemoryKind, bytes: usize) -> Result<DeviceAddress> {
        Ok(bytes as u64)
    }

    unsafe fn free(&self, _: MemoryKind, _: DeviceAddress, _: usize) {}

    fn pin(&self, _: usize, _: Option<usize>) -> Result<()> {
        Ok(())
    }

    unsafe fn submit(&self, batch: &Batch) -> Result<Option<Ticket>> {
        for op in &batch.ops {
            let (route, to, from, shape) = match *op {
                Op::Copy { route, to, from, bytes } => (route, to, from, Shape::contiguous(bytes)),
                Op::StridedCopy { route, to, from, shape } => (route, to, from, batch.shapes[shape].clone()),
                _ => continue,
            };
            // SAFETY: passed on from the caller.
            unsafe {
                match route {
                    Route::HostToDevice => touch(from, shape.from_extent(), false),
                    Route::DeviceToHost => touch(to, shape.to_extent(), true),
                    Route::DeviceToDevice => {}
                }
            }
        }
        Ok(None)
    }

    fn wait(&self, _: Ticket) -> Result<()> {
        Ok(())
    }
}

fn worker(script: Script) {
    let transport: Arc<dyn Transport> = Arc::new(script);
    let device: Arc<dyn Device> = Arc::new(Hollow(DeviceInfo::default()));
    // SAFETY: the device follows no address of the program's.
    let _ = unsafe { serve(Arc::clone(&transport), vec![device], Box::new(|question| Ok(question.into()))) };
    while Arc::strong_count(&transport) > 1 {
        std::thread::yield_now();
    }
}

/// One of each call that has a reply. An error ends only its own call.
fn program(script: Script) -> Result<()> {
    let connection = Connection::open(Box::new(script))?;
    let devices = connection.devices()?.into_iter().map(|device| (device, "rank 1".into())).collect();
    let Some(device) = RemoteDevice::join(devices).pop() else { return Ok(()) };
    black_box(outboard_runtime::describe::device(0, device.info()));
    device.suitability(&Target::HostCpu);
    let module = device.load(Load { key: 1, bytes: vec![1], device_number: 0 })?;
    let _ = (device.run_phase(module, Phase::Constructors), device.variable(module, c"v"));
    let _ = (device.kernel(module, c"k"), device.resident_teams(Kernel(1), 1, 0));
    let _ = (device.allocate_at(0..GRANULE), connection.ask_extension(Vec::new()));
    let (block, mut host) = (device.allocate(MemoryKind::Device, 8)? >> 1, vec![0u8; 300 << 10]);
    let rows = Shape::new(2, [Dimension { count: 3, to_stride: 5, from_stride: 4 }]).unwrap();
    let (mut batch, near) = (Batch::default(), host.as_mut_ptr() as u64);
    batch.strided_copy(Route::DeviceToHost, near, block, rows);
    batch.copy(Route::HostToDevice, block, near, 8);
    batch.ops.push(Op::Launch);
    batch.copy(Route::DeviceToHost, near, block, 4);
    batch.copy(Route::DeviceToHost, near, block, host.len());
    // SAFETY: the host's side of each copy is in the vector.
    unsafe { device.run_measured(&batch) }.map(drop)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match bytes {
        [0, rest @ ..] => worker(Script::new(rest)),
        [1, rest @ ..] => _ = program(Script::new(rest)),
        [2, rest @ ..] => _ = outboard_mpi::roster::read(rest),
        _ => {}
    }
});
