//! Starting devices, and copies between them.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use outboard_device::{DeviceInfo, Dimension, MemoryKind, Shape, Unavailable};
use outboard_runtime::{HostModule, Library, Pause, Place, Runtime, Workspace};

use crate::distant::{Distant, library, runtime};

#[test]
fn a_back_end_starts_once_and_only_for_an_image_of_its_own() {
    static STARTS: AtomicUsize = AtomicUsize::new(0);
    let runtime = runtime(|| {
        STARTS.fetch_add(1, Relaxed);
        vec![Ok(Box::new(Distant::default()))]
    });
    runtime.register(Library::new(9, HostModule::default(), vec![b"BC\xc0\xde"], vec![])).unwrap();
    assert_eq!((runtime.device_count(), STARTS.load(Relaxed)), (0, 0));
    assert!(runtime.place_construct(0).err().unwrap().to_string().contains("holds LLVM bitcode"));
    runtime.register(library(1)).unwrap();
    assert_eq!(STARTS.load(Relaxed), 0);
    assert_eq!((runtime.device_count(), runtime.device_count(), STARTS.load(Relaxed)), (1, 1, 1));
}

#[test]
fn a_device_that_fails_gets_no_number() {
    let named = |name: &str| {
        Ok(Box::new(Distant {
            info: DeviceInfo { name: name.into(), ..DeviceInfo::default() },
            ..Distant::default()
        }) as _)
    };
    let runtime = runtime(move || {
        vec![named("first"), Err(Unavailable { kind: "test", reason: "on fire".into() }), named("third")]
    });
    runtime.register(library(1)).unwrap();
    assert_eq!(runtime.device_count(), 2);
    assert_eq!(runtime.place(1).unwrap().device().unwrap().info().name, "third");
}

#[test]
fn images_that_register_while_a_back_end_starts_load_in_order() {
    static RUNTIME: OnceLock<Runtime> = OnceLock::new();
    let device = Distant::default();
    let found = device.clone();
    let runtime = RUNTIME.get_or_init(|| {
        runtime(move || {
            RUNTIME.get().unwrap().register(library(2)).unwrap();
            std::thread::spawn(|| RUNTIME.get().unwrap().register(library(3)).unwrap()).join().unwrap();
            vec![Ok(Box::new(found.clone()))]
        })
    });
    runtime.register(library(1)).unwrap();
    assert_eq!(runtime.mapped_address(runtime.place(0).unwrap().device().unwrap(), 8).unwrap(), None);
    assert_eq!(device.state.lock().unwrap().loads, [1, 2, 3]);
}

#[test]
fn devices_that_are_not_connected_copy_by_way_of_the_host() {
    let runtime = runtime(|| vec![Ok(Box::new(Distant::default())), Ok(Box::new(Distant::default()))]);
    runtime.register(library(1)).unwrap();
    let [first, second] = [0, 1].map(|number| {
        let place = runtime.place(number).unwrap();
        (place, runtime.allocate(place.device().unwrap(), MemoryKind::Device, 8).unwrap())
    });
    let (mut bytes, workspace) = (*b"abcdefgh", &mut Workspace::default());
    let host = (Place::Host, bytes.as_mut_ptr() as u64);
    let every_other = Shape::new(1, [Dimension { count: 4, to_stride: 1, from_stride: 2 }]).unwrap();
    // SAFETY: each place has eight bytes.
    unsafe {
        runtime.copy(workspace, first, host, Shape::contiguous(8)).unwrap();
        runtime.copy(workspace, second, first, Shape::contiguous(8)).unwrap();
        runtime.copy(workspace, second, first, every_other).unwrap();
        runtime.copy(workspace, host, second, Shape::contiguous(8)).unwrap();
    }
    assert_eq!(&bytes, b"acegefgh");
}

#[test]
fn an_image_that_failed_half_way_is_not_loaded_again() {
    let device = Distant::default();
    let found = device.clone();
    let runtime = runtime(move || vec![Ok(Box::new(found.clone()))]);
    runtime.register(library(1)).unwrap();
    let context = runtime.place(0).unwrap().device().unwrap();
    device.state.lock().unwrap().fails_lookups = true;
    let first = runtime.mapped_address(context, 8).unwrap_err().to_string();
    device.state.lock().unwrap().fails_lookups = false;
    assert_eq!(runtime.mapped_address(context, 8).unwrap_err().to_string(), first);
    runtime.pause(Pause::Hard, None).unwrap();
    assert_eq!(runtime.mapped_address(context, 8).unwrap(), None);
    assert_eq!(device.state.lock().unwrap().loads, [1, 1]);
}
