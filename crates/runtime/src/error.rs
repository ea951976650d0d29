//! Everything that can go wrong, each with its cause and, on a second line, what to do.

use std::fmt;
use std::ops::Range;

use outboard_device::DeviceError;

use crate::item::Item;
use crate::source::SourceText;

pub type Result<T> = std::result::Result<T, Box<Error>>;

const RELEASE: &str = "Release mappings that are no longer needed, or map smaller sections.";

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "{0} is required by a 'present' modifier, but is not on the device\n\
         Map it earlier, with 'target enter data' or 'target data', or drop the modifier."
    )]
    NotPresent(Data),
    #[error(
        "{item} extends beyond {mapped}, which is already mapped\n\
         A mapping cannot grow. Map the whole range the first time, or keep this section inside it."
    )]
    Extends { item: Data, mapped: Data },
    #[error(
        "{item} has an impossible size of {size} bytes\n\
         Check the section's length: it is negative, or overflows."
    )]
    BadSize { item: Data, size: i64 },
    #[error("{0} starts at a null pointer\nAllocate it first, or give the section a length of 0.")]
    NullData(Data),
    #[error(
        "the strided section {0} is malformed, too large, or has over 32 dimensions\nCheck its bounds, lengths and strides."
    )]
    BadSection(Data),
    #[error(
        "out of memory: {bytes} bytes cannot be allocated{}\n{RELEASE}",
        .item.as_ref().map(|item| format!(" for {item}")).unwrap_or_default()
    )]
    OutOfMemory { bytes: usize, item: Option<Data> },
    #[error(
        "there is no device {number}: there are {count} devices, and {count} is the host\n\
         Check the device clause or argument, omp_set_default_device and OMP_DEFAULT_DEVICE."
    )]
    BadDevice { number: i64, count: usize },
    #[error("no device can run this program: {0}\nBuild it for a device that 'outboard devices' lists.")]
    NoDevice(String),
    #[error(
        "{library} has no image for this device: it holds {images}\n\
         Rebuild it for this device, or choose another device."
    )]
    NoImage { library: String, images: String },
    #[error(
        "the image in {library} cannot be loaded: {}",
        advised(.cause, "Rebuild it, and check that the file is whole.")
    )]
    BadImage { library: String, cause: String },
    #[error(
        "the image in {library} lacks the kernel {kernel}\n\
         Compile all its files for this device, with the same macros and flags for host and device."
    )]
    MissingKernel { library: String, kernel: String },
    #[error(
        "this target region belongs to no registered image\n\
         Link its executable or library with the same offload flags that compiled it."
    )]
    UnknownKernel,
    #[error(
        "{files} disagree about 'requires {clause}'\n\
         Put the same 'requires' directive in every file that offloads."
    )]
    RequiresDiffer { clause: String, files: String },
    #[error(
        "kernel {kernel} failed: {}",
        advised(.cause, "If it touched a bad address, check that every pointer it follows is mapped, and far enough.")
    )]
    KernelFailed { kernel: String, cause: DeviceError },
    #[error("{0}")]
    Misuse(String),
    #[error("the device's driver is out of memory\n{RELEASE}")]
    DriverOutOfMemory,
    #[error("{0}")]
    Device(DeviceError),
}

/// A device that knows the remedy gives it on a second line.
fn advised(cause: &impl ToString, usual: &str) -> String {
    let cause = cause.to_string();
    if cause.contains('\n') { cause } else { format!("{cause}\n{usual}") }
}

impl Error {
    /// Blames a device's error on the kernel that it was running.
    #[cold]
    pub(crate) fn in_kernel(self: Box<Self>, name: &std::ffi::CStr) -> Box<Self> {
        let Self::Device(cause) = *self else { return self };
        Box::new(Self::KernelFailed { kernel: name.to_string_lossy().into_owned(), cause })
    }

    pub fn misuse(cause: impl Into<String>) -> Box<Self> {
        Box::new(Self::Misuse(cause.into()))
    }
}

impl From<DeviceError> for Box<Error> {
    fn from(error: DeviceError) -> Self {
        Box::new(if error == DeviceError::OutOfMemory {
            Error::DriverOutOfMemory
        } else {
            Error::Device(error)
        })
    }
}

/// Host data, as a message names it.
#[derive(Clone, Debug, PartialEq)]
pub struct Data {
    pub name: Option<String>,
    pub range: Range<usize>,
}

impl Data {
    pub fn new(name: SourceText, range: Range<usize>) -> Self {
        Self { name: name.name(), range }
    }
}

impl From<&Item> for Data {
    fn from(item: &Item) -> Self {
        Self::new(item.name, item.range())
    }
}

impl fmt::Display for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => write!(f, "'{name}' (")?,
            None => write!(f, "a variable (")?,
        }
        if !self.range.is_empty() {
            write!(f, "{} bytes ", self.range.len())?;
        }
        write!(f, "at {:#x})", self.range.start)
    }
}
