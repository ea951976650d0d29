//! `omp_get_interop_int` and its kin. libomp passes the program's calls on to these.

use std::ffi::{CStr, c_char, c_int};
use std::mem::MaybeUninit;

use outboard_runtime::interop::{Code, Property, Value};

use super::{NONE, OBJECTS};

fn value(handle: usize, property: c_int) -> Result<Value, Code> {
    if handle == NONE {
        return Err(Code::Empty);
    }
    let property = Property::from_number(property).ok_or(Code::OutOfRange)?;
    OBJECTS.get(handle).map_err(|_| Code::Other)?.property(property)
}

macro_rules! getters {
    ($($name:ident: $type:ident;)*) => {$(
        #[unsafe(no_mangle)]
        pub extern "C" fn $name(handle: usize, property: c_int, code: Option<&mut MaybeUninit<c_int>>) -> usize {
            let (word, outcome) = match value(handle, property).map(Value::word) {
                Ok((word, Code::$type)) => (word, Code::Success),
                Ok((_, refusal)) | Err(refusal) => (0, refusal),
            };
            code.map(|code| code.write(outcome as c_int));
            word
        }
    )*};
}

getters! {
    omp_get_interop_int: IsInteger;
    omp_get_interop_ptr: IsPointer;
    omp_get_interop_str: IsText;
}

/// Outboard has no properties beyond OpenMP's.
#[unsafe(no_mangle)]
pub extern "C" fn omp_get_num_interop_properties(_: usize) -> c_int {
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn omp_get_interop_name(_: usize, property: c_int) -> *const c_char {
    Property::from_number(property).map(Property::name).map_or(std::ptr::null(), CStr::as_ptr)
}

#[unsafe(no_mangle)]
pub extern "C" fn omp_get_interop_type_desc(handle: usize, property: c_int) -> *const c_char {
    match value(handle, property) {
        Ok(value) => value.type_name().as_ptr(),
        Err(Code::NoValue) => c"N/A".as_ptr(),
        Err(_) => std::ptr::null(),
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn omp_get_interop_rc_desc(_: usize, code: c_int) -> *const c_char {
    Code::describe(code).as_ptr()
}

/// The spelling that libomp looks for.
#[unsafe(no_mangle)]
pub extern "C" fn omp_get_interop_rec_desc(handle: usize, code: c_int) -> *const c_char {
    omp_get_interop_rc_desc(handle, code)
}
