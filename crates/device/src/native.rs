//! What a device shows of itself to other libraries in the program.

use std::ffi::CStr;

use crate::Result;

/// OpenMP's name and number for a foreign runtime or a vendor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    pub number: i32,
    pub name: &'static CStr,
}

/// One of a foreign runtime's objects, with the name of its C type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NativeHandle {
    Integer(isize, &'static CStr),
    Pointer(usize, &'static CStr),
}

/// A device as one foreign runtime knows it.
#[derive(Clone, Copy, Debug)]
pub struct Native {
    pub runtime: Identity,
    pub vendor: Identity,
    pub platform: Option<NativeHandle>,
    pub device: Option<NativeHandle>,
    pub context: Option<NativeHandle>,
    /// The C type of [`ForeignQueue::address`].
    pub queue_type: &'static CStr,
}

/// An in-order queue that the program fills through a foreign runtime.
pub trait ForeignQueue: Send + Sync {
    fn address(&self) -> usize;

    /// Returns when all work that is in the queue now is complete.
    fn synchronize(&self) -> Result<()>;

    /// Marks the end of the work that is in the queue now, without waiting for it. With `holds`, work
    /// that is queued later does not start until the fence is dropped.
    fn fence(&self, holds: bool) -> Result<Box<dyn Fence>>;
}

pub trait Fence: Send + Sync {
    /// Returns when the work before the fence is complete.
    fn wait(&self) -> Result<()>;
}
