//! The properties of an interop object, and the codes that a query returns.

use std::ffi::CStr;

use outboard_device::{Identity, NativeHandle};

use super::Object;
use crate::report::{self, Origin};

/// The vendor of a device that no foreign runtime knows.
const UNKNOWN_VENDOR: Identity = Identity { number: 0, name: c"unknown" };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Property {
    RuntimeId,
    RuntimeName,
    Vendor,
    VendorName,
    DeviceNumber,
    Platform,
    Device,
    Context,
    Queue,
}

/// In the order of their numbers, from -1 down.
const PROPERTIES: [(Property, &CStr); 9] = [
    (Property::RuntimeId, c"fr_id"),
    (Property::RuntimeName, c"fr_name"),
    (Property::Vendor, c"vendor"),
    (Property::VendorName, c"vendor_name"),
    (Property::DeviceNumber, c"device_num"),
    (Property::Platform, c"platform"),
    (Property::Device, c"device"),
    (Property::Context, c"device_context"),
    (Property::Queue, c"targetsync"),
];

impl Property {
    pub fn from_number(number: i32) -> Option<Self> {
        Some(PROPERTIES.get(usize::try_from(!number).ok()?)?.0)
    }

    pub fn name(self) -> &'static CStr {
        PROPERTIES[self as usize].1
    }
}

/// `omp_interop_rc_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    NoValue = 1,
    Success = 0,
    Empty = -1,
    OutOfRange = -2,
    IsInteger = -3,
    IsPointer = -4,
    IsText = -5,
    Other = -6,
}

impl Code {
    pub fn describe(number: i32) -> &'static CStr {
        [
            (Self::NoValue, c"the property has no value for this object"),
            (Self::Success, c"success"),
            (Self::Empty, c"the object is omp_interop_none"),
            (Self::OutOfRange, c"the property's number is out of range"),
            (Self::IsInteger, c"the property is an integer; use omp_get_interop_int"),
            (Self::IsPointer, c"the property is a pointer; use omp_get_interop_ptr"),
            (Self::IsText, c"the property is a string; use omp_get_interop_str"),
            (Self::Other, c"the object is not a live one, or its device has failed"),
        ]
        .into_iter()
        .find_map(|(code, text)| (code as i32 == number).then_some(text))
        .unwrap_or(c"the return code is unknown")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    Handle(NativeHandle),
    Text(&'static CStr),
}

impl Value {
    pub fn type_name(self) -> &'static CStr {
        match self {
            Self::Handle(NativeHandle::Integer(_, name) | NativeHandle::Pointer(_, name)) => name,
            Self::Text(_) => c"const char *",
        }
    }

    /// The value as a machine word, with the code for asking for it as another type.
    pub fn word(self) -> (usize, Code) {
        match self {
            Self::Handle(NativeHandle::Integer(number, _)) => (number as usize, Code::IsInteger),
            Self::Handle(NativeHandle::Pointer(address, _)) => (address, Code::IsPointer),
            Self::Text(text) => (text.as_ptr() as usize, Code::IsText),
        }
    }
}

impl Object {
    pub fn property(&self, property: Property) -> Result<Value, Code> {
        let integer = |number: i32, name| Value::Handle(NativeHandle::Integer(number as isize, name));
        let vendor = self.native.map_or(UNKNOWN_VENDOR, |native| native.vendor);
        let value = match (property, self.native) {
            (Property::Vendor, _) => Some(integer(vendor.number, c"int")),
            (Property::VendorName, _) => Some(Value::Text(vendor.name)),
            (Property::DeviceNumber, _) => Some(integer(self.context.number() as i32, c"int")),
            (_, None) => None,
            (Property::RuntimeId, Some(native)) => Some(integer(native.runtime.number, c"omp_interop_fr_t")),
            (Property::RuntimeName, Some(native)) => Some(Value::Text(native.runtime.name)),
            (Property::Platform, Some(native)) => native.platform.map(Value::Handle),
            (Property::Device, Some(native)) => native.device.map(Value::Handle),
            (Property::Context, Some(native)) => native.context.map(Value::Handle),
            (Property::Queue, Some(native)) => {
                let queue = self.queue().map_err(|error| {
                    report::error(Origin::Routine("omp_get_interop_ptr"), Some(self.context), &error);
                    Code::Other
                })?;
                queue.map(|queue| Value::Handle(NativeHandle::Pointer(queue.address(), native.queue_type)))
            }
        };
        value.ok_or(Code::NoValue)
    }
}
