//! The ways in which work on the device can go wrong.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    IllegalAddress,
    Misaligned,
    /// An instruction was given memory of a kind that it cannot work on.
    AddressSpace,
    /// An indirect call or branch to something that is not code.
    InvalidTarget,
    IllegalInstruction,
    StackOverflow,
    Trap,
    Assertion,
    /// Every thread of a block waits for another. Hardware would hang.
    Deadlock,
    /// A limit of the simulator, not an error in the kernel.
    Unsupported,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub kind: FaultKind,
    pub message: Box<str>,
    /// The global address that was at fault, or 0.
    pub address: u64,
}

impl Fault {
    #[cold]
    pub(crate) fn new(kind: FaultKind, message: impl Into<Box<str>>) -> Self {
        Self { kind, message: message.into(), address: 0 }
    }

    #[cold]
    pub fn illegal_address(address: u64, message: String) -> Self {
        Self { address, ..Self::new(FaultKind::IllegalAddress, message) }
    }

    #[cold]
    pub(crate) fn followed_by(self, detail: std::fmt::Arguments) -> Self {
        Self { message: format!("{}{detail}", self.message).into(), ..self }
    }
}
