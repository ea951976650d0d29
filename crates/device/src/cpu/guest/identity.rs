//! Answers that depend on which device runs the kernel.
//!
//! Any thread of a kernel may ask, so each device has its own instance of these functions.

use std::ffi::{CStr, c_int};
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, RwLock};

use crate::DeviceAddress;
use crate::cpu::MAX_DEVICES;

/// The record that a GPU image holds as a variable. The runtime fills it in the same way here.
type Record = [AtomicU64; 6];
const INDIRECT_TABLE: usize = 3;
const INDIRECT_TABLE_LENGTH: usize = 4;

struct Identity {
    number: AtomicI32,
    records: RwLock<Vec<Arc<Record>>>,
}

static DEVICES: [Identity; MAX_DEVICES] =
    [const { Identity { number: AtomicI32::new(0), records: RwLock::new(Vec::new()) } }; MAX_DEVICES];

/// One loaded image's device environment.
pub struct Environment {
    device: usize,
    record: Arc<Record>,
}

impl Environment {
    pub fn new(device: usize, number: i32) -> Self {
        let record = Arc::default();
        DEVICES[device].number.store(number, Relaxed);
        DEVICES[device].records.write().unwrap().push(Arc::clone(&record));
        Self { device, record }
    }

    pub fn address(&self) -> DeviceAddress {
        self.record.as_ptr() as DeviceAddress
    }
}

impl Drop for Environment {
    fn drop(&mut self) {
        DEVICES[self.device].records.write().unwrap().retain(|record| !Arc::ptr_eq(record, &self.record));
    }
}

extern "C" fn is_initial_device() -> c_int {
    0
}

extern "C" fn device_number<const DEVICE: usize>() -> c_int {
    DEVICES[DEVICE].number.load(Relaxed)
}

extern "C" fn indirect_call_lookup<const DEVICE: usize>(host: u64) -> u64 {
    translate(&DEVICES[DEVICE], host)
}

/// The device's version of an `indirect` function or vtable slot; any other address is kept.
#[inline(never)]
fn translate(device: &Identity, host: u64) -> u64 {
    let search = |record: &Arc<Record>| {
        let table = std::ptr::NonNull::new(record[INDIRECT_TABLE].load(Relaxed) as *mut [u64; 2])?;
        let length = record[INDIRECT_TABLE_LENGTH].load(Relaxed) as usize;
        // SAFETY: the runtime keeps a table of that many sorted pairs until it unloads the image.
        let pairs = unsafe { std::slice::from_raw_parts(table.as_ptr(), length) };
        pairs.binary_search_by_key(&host, |pair| pair[0]).ok().map(|index| pairs[index][1])
    };
    device.records.read().unwrap().iter().find_map(search).unwrap_or(host)
}

type Instances = (extern "C" fn() -> c_int, extern "C" fn(u64) -> u64);

macro_rules! instances {
    ($($eight:literal)*) => { [$(instances!($eight: 0 1 2 3 4 5 6 7)),*] };
    ($eight:literal: $($one:literal)*) => {
        [$((device_number::<{ $eight * 8 + $one }>, indirect_call_lookup::<{ $eight * 8 + $one }>)),*]
    };
}

static INSTANCES: [[Instances; 8]; MAX_DEVICES / 8] = instances!(0 1 2 3 4 5 6 7);

pub fn replacement(device: usize, name: &CStr) -> Option<usize> {
    let (number, lookup) = INSTANCES[device / 8][device % 8];
    match name.to_bytes() {
        b"omp_is_initial_device" | b"omp_is_initial_device_" => Some(is_initial_device as *const () as usize),
        b"omp_get_device_num" | b"omp_get_device_num_" | b"omp_get_default_device" => Some(number as usize),
        b"__llvm_omp_indirect_call_lookup" => Some(lookup as usize),
        _ => None,
    }
}
