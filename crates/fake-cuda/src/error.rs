//! Result codes.

use std::ffi::CStr;

use outboard_gpusim::FaultKind;

macro_rules! codes {
    ($($variant:ident = $number:literal, $name:literal, $description:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Code {
            $($variant = $number,)*
        }

        const CODES: &[(u32, &CStr, &CStr)] = &[$(($number, $name, $description),)*];
    };
}

codes! {
    Success = 0, c"CUDA_SUCCESS", c"success";
    InvalidValue = 1, c"CUDA_ERROR_INVALID_VALUE", c"an argument is not valid";
    OutOfMemory = 2, c"CUDA_ERROR_OUT_OF_MEMORY", c"out of memory";
    NotInitialized = 3, c"CUDA_ERROR_NOT_INITIALIZED", c"the driver is not initialised";
    Deinitialized = 4, c"CUDA_ERROR_DEINITIALIZED", c"the driver is shutting down";
    NoDevice = 100, c"CUDA_ERROR_NO_DEVICE", c"there is no GPU";
    InvalidDevice = 101, c"CUDA_ERROR_INVALID_DEVICE", c"no GPU has that number";
    InvalidImage = 200, c"CUDA_ERROR_INVALID_IMAGE", c"the image is not valid";
    InvalidContext = 201, c"CUDA_ERROR_INVALID_CONTEXT", c"the context is missing or not valid";
    NoBinaryForGpu = 209, c"CUDA_ERROR_NO_BINARY_FOR_GPU", c"the image has no code for this GPU";
    UnsupportedLimit = 215, c"CUDA_ERROR_UNSUPPORTED_LIMIT", c"this GPU has no such limit";
    PeerAccessUnsupported = 217, c"CUDA_ERROR_PEER_ACCESS_UNSUPPORTED", c"these GPUs cannot be peers";
    InvalidPtx = 218, c"CUDA_ERROR_INVALID_PTX", c"the PTX does not compile";
    UnsupportedPtxVersion = 222, c"CUDA_ERROR_UNSUPPORTED_PTX_VERSION", c"the PTX is newer than the driver";
    InvalidHandle = 400, c"CUDA_ERROR_INVALID_HANDLE", c"a handle is not valid";
    NotFound = 500, c"CUDA_ERROR_NOT_FOUND", c"there is no symbol of that name";
    NotReady = 600, c"CUDA_ERROR_NOT_READY", c"the work is not finished";
    IllegalAddress = 700, c"CUDA_ERROR_ILLEGAL_ADDRESS", c"the GPU accessed an illegal address";
    LaunchOutOfResources = 701, c"CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES", c"the launch needs more than the GPU has";
    LaunchTimeout = 702, c"CUDA_ERROR_LAUNCH_TIMEOUT", c"a kernel did not end";
    PeerAccessAlreadyEnabled = 704, c"CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED", c"peer access is on already";
    ContextIsDestroyed = 709, c"CUDA_ERROR_CONTEXT_IS_DESTROYED", c"the current context is destroyed";
    Assert = 710, c"CUDA_ERROR_ASSERT", c"an assertion failed in a kernel";
    AlreadyRegistered = 712, c"CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED", c"the memory is pinned already";
    NotRegistered = 713, c"CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED", c"the memory is not registered";
    IllegalInstruction = 715, c"CUDA_ERROR_ILLEGAL_INSTRUCTION", c"a kernel ran an illegal instruction";
    MisalignedAddress = 716, c"CUDA_ERROR_MISALIGNED_ADDRESS", c"a kernel made a misaligned access";
    InvalidAddressSpace = 717, c"CUDA_ERROR_INVALID_ADDRESS_SPACE", c"a kernel used the wrong kind of memory";
    InvalidPc = 718, c"CUDA_ERROR_INVALID_PC", c"a kernel jumped to something that is not code";
    LaunchFailed = 719, c"CUDA_ERROR_LAUNCH_FAILED", c"a kernel failed";
    CooperativeLaunchTooLarge = 720, c"CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE", c"the blocks do not all fit";
    NotPermitted = 800, c"CUDA_ERROR_NOT_PERMITTED", c"the call is not permitted here";
    NotSupported = 801, c"CUDA_ERROR_NOT_SUPPORTED", c"the operation is not supported";
}

/// Codes that only an injected failure gives.
const INJECTED_CODES: &[(u32, &CStr, &CStr)] = &[
    (34, c"CUDA_ERROR_STUB_LIBRARY", c"the library is a stub for linking"),
    (46, c"CUDA_ERROR_DEVICE_UNAVAILABLE", c"the GPU is busy or unavailable"),
    (214, c"CUDA_ERROR_ECC_UNCORRECTABLE", c"the GPU's memory is corrupt"),
    (304, c"CUDA_ERROR_OPERATING_SYSTEM", c"a system call failed"),
    (803, c"CUDA_ERROR_SYSTEM_DRIVER_MISMATCH", c"the library does not match the kernel module"),
    (999, c"CUDA_ERROR_UNKNOWN", c"an unknown error"),
];

/// A code's name and description.
pub fn describe(number: u32) -> Option<(&'static CStr, &'static CStr)> {
    let found = CODES.iter().chain(INJECTED_CODES).find(|(known, ..)| *known == number);
    found.map(|&(_, name, description)| (name, description))
}

impl Code {
    pub fn because(self, reason: impl ToString) -> Error {
        Error { code: self, reason: Some(reason.to_string()) }
    }

    /// Fails with this code unless `condition` holds. `rule` says what the caller should have done.
    pub fn unless(self, condition: bool, rule: &str) -> Result<()> {
        if condition { Ok(()) } else { Err(self.because(rule)) }
    }

    pub fn name(self) -> &'static str {
        describe(self as u32).and_then(|(name, _)| name.to_str().ok()).unwrap_or_default()
    }
}

impl From<FaultKind> for Code {
    fn from(kind: FaultKind) -> Self {
        match kind {
            FaultKind::IllegalAddress | FaultKind::StackOverflow => Self::IllegalAddress,
            FaultKind::Misaligned => Self::MisalignedAddress,
            FaultKind::AddressSpace => Self::InvalidAddressSpace,
            FaultKind::InvalidTarget => Self::InvalidPc,
            FaultKind::IllegalInstruction | FaultKind::Unsupported => Self::IllegalInstruction,
            FaultKind::Trap => Self::LaunchFailed,
            FaultKind::Assertion => Self::Assert,
            FaultKind::Deadlock => Self::LaunchTimeout,
        }
    }
}

pub struct Error {
    pub code: Code,
    /// `None` for an answer that a correct program may get, which is not worth a message.
    pub reason: Option<String>,
}

impl From<Code> for Error {
    fn from(code: Code) -> Self {
        Self { code, reason: None }
    }
}

pub type Result<T> = std::result::Result<T, Error>;
