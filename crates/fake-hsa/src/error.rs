//! Status codes.

use std::ffi::CStr;

macro_rules! statuses {
    ($($variant:ident = $number:literal, $text:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Code {
            $($variant = $number,)*
        }

        pub fn describe(status: i32) -> Option<&'static CStr> {
            [$(($number, $text)),*].into_iter().find(|&(number, _)| number == status).map(|(_, text)| text)
        }
    };
}

statuses! {
    Success = 0, c"HSA_STATUS_SUCCESS: success";
    InvalidPool = 40, c"HSA_STATUS_ERROR_INVALID_MEMORY_POOL: there is no such pool";
    ApertureViolation = 41, c"HSA_STATUS_ERROR_MEMORY_APERTURE_VIOLATION: an address is of the wrong kind";
    IllegalInstruction = 42, c"HSA_STATUS_ERROR_ILLEGAL_INSTRUCTION: a kernel ran an illegal instruction";
    Error = 0x1000, c"HSA_STATUS_ERROR: an error";
    InvalidArgument = 0x1001, c"HSA_STATUS_ERROR_INVALID_ARGUMENT: an argument is not valid";
    InvalidAllocation = 0x1003, c"HSA_STATUS_ERROR_INVALID_ALLOCATION: the allocation is not valid";
    InvalidAgent = 0x1004, c"HSA_STATUS_ERROR_INVALID_AGENT: there is no such agent";
    InvalidSignal = 0x1006, c"HSA_STATUS_ERROR_INVALID_SIGNAL: there is no such signal";
    InvalidQueue = 0x1007, c"HSA_STATUS_ERROR_INVALID_QUEUE: there is no such queue";
    OutOfResources = 0x1008, c"HSA_STATUS_ERROR_OUT_OF_RESOURCES: there is no room";
    InvalidPacket = 0x1009, c"HSA_STATUS_ERROR_INVALID_PACKET_FORMAT: a packet is malformed";
    NotInitialized = 0x100B, c"HSA_STATUS_ERROR_NOT_INITIALIZED: the runtime is not initialised";
    Incompatible = 0x100D, c"HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS: the arguments do not agree";
    InvalidIsa = 0x100F, c"HSA_STATUS_ERROR_INVALID_ISA: there is no such instruction set";
    InvalidCodeObject = 0x1010, c"HSA_STATUS_ERROR_INVALID_CODE_OBJECT: the code object is not valid";
    InvalidExecutable = 0x1011, c"HSA_STATUS_ERROR_INVALID_EXECUTABLE: there is no such executable";
    Frozen = 0x1012, c"HSA_STATUS_ERROR_FROZEN_EXECUTABLE: the executable is frozen";
    InvalidSymbolName = 0x1013, c"HSA_STATUS_ERROR_INVALID_SYMBOL_NAME: no symbol has that name";
    Exception = 0x1016, c"HSA_STATUS_ERROR_EXCEPTION: a kernel raised an exception";
    InvalidSymbol = 0x1019, c"HSA_STATUS_ERROR_INVALID_EXECUTABLE_SYMBOL: there is no such symbol";
    InvalidReader = 0x1021, c"HSA_STATUS_ERROR_INVALID_CODE_OBJECT_READER: there is no such reader";
}

/// A status, with an explanation unless it is an ordinary answer.
#[derive(Clone, Debug)]
pub struct Error(pub Code, pub Option<String>);

pub type Result<T> = std::result::Result<T, Error>;

impl Code {
    pub fn because(self, reason: impl ToString) -> Error {
        Error(self, Some(reason.to_string()))
    }

    pub fn quietly(self) -> Error {
        Error(self, None)
    }
}

/// Returns an error that states the rule, unless the condition holds.
macro_rules! require {
    ($condition:expr, $code:ident, $($rule:tt)*) => {
        if !$condition {
            return Err($crate::error::Code::$code.because(format_args!($($rule)*)));
        }
    };
}
pub(crate) use require;
