//! Questions about devices and mappings, and associations.

use std::ffi::{CStr, CString, c_char, c_int};
use std::sync::Mutex;

use outboard_runtime::{Context, Error, Place, Result};

use crate::failure::{Routine, status};
use crate::runtime;

const INVALID_DEVICE: c_int = -2;
const HOST_UID: &str = "HOST";

/// libomp looks for `__tgt_get_num_devices` first. The host's number is the number of devices.
macro_rules! device_counts {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        pub extern "C" fn $name() -> c_int {
            runtime().device_count() as c_int
        }
    )*};
}

device_counts!(__tgt_get_num_devices omp_get_num_devices omp_get_initial_device omp_get_device_num);

fn uid(place: Place<'_>) -> &str {
    place.device().map_or(HOST_UID, |context| &context.info().uid)
}

#[unsafe(no_mangle)]
pub extern "C" fn omp_get_uid_from_device(device: c_int) -> *const c_char {
    /// The program may keep each string for good.
    static HANDED_OUT: Mutex<Vec<CString>> = Mutex::new(Vec::new());
    let Ok(place) = runtime().place(device.into()) else { return std::ptr::null() };
    let mut texts = HANDED_OUT.lock().unwrap();
    let index = texts.iter().position(|text| text.as_bytes() == uid(place).as_bytes()).unwrap_or_else(|| {
        texts.push(CString::new(uid(place)).unwrap_or_default());
        texts.len() - 1
    });
    texts[index].as_ptr()
}

/// # Safety
/// The argument is null or a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn omp_get_device_from_uid(wanted: *const c_char) -> c_int {
    if wanted.is_null() {
        return INVALID_DEVICE;
    }
    // SAFETY: passed on from the caller.
    let wanted = unsafe { CStr::from_ptr(wanted) }.to_bytes();
    let has_uid =
        |&number: &c_int| runtime().place(number.into()).is_ok_and(|place| uid(place).as_bytes() == wanted);
    (0..=omp_get_num_devices()).find(has_uid).unwrap_or(INVALID_DEVICE)
}

#[unsafe(no_mangle)]
pub extern "C" fn omp_get_gprivate_limit(device: c_int, access_group: c_int) -> usize {
    const CONTENTION_GROUP: c_int = 0;
    Routine("omp_get_gprivate_limit").on(device, |place| {
        let device = place.device().filter(|_| access_group == CONTENTION_GROUP);
        Ok(device.map_or(0, |context| context.info().shared_bytes_per_team as usize))
    })
}

#[inline]
fn mapped(place: Place, pointer: usize) -> Result<Option<usize>> {
    match place {
        _ if pointer == 0 => Ok(None),
        Place::Host => Ok(Some(pointer)),
        Place::Device(context) => {
            Ok(runtime().mapped_address(context, pointer)?.map(|address| address as usize))
        }
    }
}

pub extern "C" fn omp_target_is_present(pointer: usize, device: c_int) -> c_int {
    Routine("omp_target_is_present").on(device, |place| mapped(place, pointer)).is_some().into()
}

pub extern "C" fn omp_get_mapped_ptr(pointer: usize, device: c_int) -> usize {
    Routine("omp_get_mapped_ptr").try_on(device, |place| mapped(place, pointer)).flatten().unwrap_or(0)
}

pub extern "C" fn omp_target_is_accessible(pointer: usize, bytes: usize, device: c_int) -> c_int {
    let reaches = |place: Place| Ok(place.device().is_none_or(|context| context.info().reaches_host_memory));
    let is_range = pointer != 0 && pointer.checked_add(bytes).is_some();
    (Routine("omp_target_is_accessible").try_on(device, reaches) == Some(true) && is_range).into()
}

fn not_host(place: Place<'_>) -> Result<&Context> {
    place
        .device()
        .ok_or_else(|| Error::misuse("the host's memory has no associations\nPass the number of a device."))
}

pub extern "C" fn omp_target_associate_ptr(
    host: usize,
    pointer: u64,
    bytes: usize,
    offset: u64,
    device: c_int,
) -> c_int {
    let address = pointer.checked_add(offset).filter(|_| pointer != 0).unwrap_or(0);
    status(
        Routine("omp_target_associate_ptr")
            .try_on(device, |place| runtime().associate(not_host(place)?, host, address, bytes)),
    )
}

pub extern "C" fn omp_target_disassociate_ptr(host: usize, device: c_int) -> c_int {
    status(
        Routine("omp_target_disassociate_ptr")
            .try_on(device, |place| runtime().disassociate(not_host(place)?, host)),
    )
}

/// Images from clang 23 call this before each indirect call. Loading binds them to their device's own
/// version, so this one serves the linker, and the host, where an address is already right.
#[unsafe(no_mangle)]
pub extern "C" fn __llvm_omp_indirect_call_lookup(function: usize) -> usize {
    function
}
