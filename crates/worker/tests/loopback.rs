//! The protocol between two threads, with the CPU device at the far end.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use outboard_device::cpu::CpuBackend;
use outboard_device::{Backend, Batch, Device, DeviceError, Dimension, Kernel, MemoryKind, Op, Route, Shape};
use outboard_worker::{Connection, RemoteDevice, Socket, Transport, serve};

struct Counted(Socket, Arc<AtomicUsize>);

impl Transport for Counted {
    fn send(&self, message: &[u8]) -> io::Result<()> {
        self.1.fetch_add(1, SeqCst);
        self.0.send(message)
    }

    fn receive(&self, message: &mut Vec<u8>) -> io::Result<()> {
        self.0.receive(message)
    }

    fn await_message(&self, gives_up: &dyn Fn() -> bool) -> bool {
        self.0.await_message(gives_up)
    }
}

/// The device, the count of messages in both directions, and the worker's socket.
fn connect() -> (RemoteDevice, Arc<AtomicUsize>, UnixStream) {
    let ((near, far), count) = (UnixStream::pair().unwrap(), Arc::new(AtomicUsize::new(0)));
    let counted = |stream| Counted(Socket::new(stream), Arc::clone(&count));
    let transport = Arc::new(counted(far.try_clone().unwrap()));
    std::thread::spawn(move || {
        let devices: Vec<Arc<dyn Device>> =
            CpuBackend::new(1, None).start().into_iter().map(|device| device.unwrap().into()).collect();
        // SAFETY: the tests use only what they allocate.
        unsafe { serve(transport, devices, Box::new(|question| Ok(question.repeat(2)))) }
    });
    let device = Connection::open(Box::new(counted(near))).unwrap().devices().unwrap().remove(0);
    (device, count, far)
}

fn launch(batch: &mut Batch, kernel: extern "C" fn(&AtomicUsize), argument: u64) {
    batch.launch.kernel.handle = Kernel(kernel as usize as u64);
    batch.launch.words = vec![argument];
    batch.ops.push(Op::Launch);
}

#[test]
fn a_region_is_one_message_each_way() {
    extern "C" fn increment(value: &AtomicUsize) {
        value.fetch_add(1, SeqCst);
    }
    let (device, count, _) = connect();
    let (address, mut value, mut batch) =
        (device.allocate(MemoryKind::Device, 8).unwrap(), 41usize, Batch::default());
    batch.copy(Route::HostToDevice, address, &raw const value as u64, 8);
    launch(&mut batch, increment, address);
    batch.copy(Route::DeviceToHost, &raw mut value as u64, address, 8);
    count.store(0, SeqCst);
    // SAFETY: both sides have 8 bytes.
    unsafe { device.run(&batch) }.unwrap();
    assert_eq!((value, count.load(SeqCst)), (42, 2));
}

#[test]
fn large_and_strided_copies_arrive_whole() {
    const BYTES: usize = 5_000_001;
    let (device, ..) = connect();
    let address = device.allocate(MemoryKind::Device, BYTES).unwrap();
    let sent: Vec<u8> = (0..BYTES).map(|index| (index % 251) as u8).collect();
    let (mut received, mut batch) = (vec![0u8; BYTES], Batch::default());
    batch.copy(Route::HostToDevice, address, sent.as_ptr() as u64, BYTES);
    batch.ops.push(Op::Fill { to: address, value: 255, bytes: 10 });
    let rows = Shape::new(600, [Dimension { count: 5000, to_stride: 1000, from_stride: 1000 }]).unwrap();
    batch.strided_copy(Route::DeviceToHost, received.as_mut_ptr() as u64, address, rows);
    // SAFETY: all three places have the size.
    unsafe { device.run(&batch) }.unwrap();
    let expected = |index: usize| match index {
        ..10 => 255,
        _ if index % 1000 < 600 && index < BYTES - 1 => sent[index],
        _ => 0,
    };
    assert!((0..BYTES).all(|index| received[index] == expected(index)));
}

#[test]
fn kernels_of_several_threads_are_in_flight_at_once() {
    extern "C" fn meet(arrived: &AtomicUsize) {
        arrived.fetch_add(1, SeqCst);
        while arrived.load(SeqCst) < 3 {
            std::thread::yield_now();
        }
    }
    let ((device, ..), arrived, mut batch) = (connect(), AtomicUsize::new(0), Batch::default());
    launch(&mut batch, meet, &raw const arrived as u64);
    std::thread::scope(|scope| {
        for _ in 0..3 {
            // SAFETY: the worker is in this process, so it reaches the counter.
            scope.spawn(|| unsafe { device.run(&batch) }.unwrap());
        }
    });
    assert_eq!(arrived.into_inner(), 3);
}

#[test]
fn errors_and_the_workers_end_reach_the_caller() {
    let (device, _, far) = connect();
    assert_eq!(device.connection().ask_extension(b"ab".into()).unwrap(), b"abab");
    assert_eq!(device.allocate(MemoryKind::Device, 1 << 60), Err(DeviceError::OutOfMemory));
    far.shutdown(std::net::Shutdown::Both).unwrap();
    assert_eq!(
        device.allocate(MemoryKind::Device, 8).unwrap_err().to_string(),
        "its worker process has ended"
    );
}

/// What opening a connection says when the other end has sent these bytes, and stays.
fn greeted_with(bytes: &[u8]) -> String {
    let (near, mut far) = UnixStream::pair().unwrap();
    far.write_all(bytes).unwrap();
    Connection::open(Box::new(Socket::new(near))).err().unwrap().to_string()
}

#[test]
fn a_damaged_reply_is_an_error_and_no_hang() {
    assert!(
        greeted_with(b"not a length").ends_with("is damaged: it claims to have 7308251896843890542 bytes")
    );
    let to_request_9 = [&7usize.to_le_bytes()[..], &[9, 0, 0], &3u32.to_le_bytes()].concat();
    assert!(greeted_with(&to_request_9).ends_with("is damaged: it answers no request"));
}
