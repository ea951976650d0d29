//! What the checker reports.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    UnmappedPointer,
    InvalidAddress,
    OutOfBounds,
    HostOverrun,
    UnwrittenRead,
    UnwrittenResult,
    StaleOnDevice,
    StaleOnHost,
    UseAfterRelease,
    DoubleFree,
    InvalidFree,
    DevicePointerOnHost,
    /// The runtime itself has refused a construct, and has printed why.
    Refused,
    /// From here on, they are notes.
    NeverCopiedBack,
    LeftMapped,
    LeftAllocated,
    Unchecked,
}

/// A place in the program's source, as far as its debug information tells.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    pub file: Option<String>,
    pub line: Option<u32>,
    pub function: Option<String>,
    /// The compiler has given the instruction no line, and this is that of one just after it.
    pub is_nearby: bool,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self { file: Some(file), line: Some(line), .. } => write!(f, "{file}:{line}"),
            Self { function: Some(function), .. } => write!(f, "{function}()"),
            _ => f.write_str("an unknown place"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub kind: Kind,
    pub device: Option<usize>,
    /// As the clause spells it.
    pub variable: Option<String>,
    /// The construct or the call of a routine.
    pub construct: Option<Place>,
    /// The load or the store.
    pub access: Option<Place>,
    pub message: String,
    pub fix: String,
}

/// Findings with one key are one finding.
pub type Key = (Kind, Option<String>, Option<Place>);

impl Finding {
    pub fn new(kind: Kind, message: String, fix: String) -> Self {
        Self { kind, device: None, variable: None, construct: None, access: None, message, fix }
    }

    pub fn key(&self) -> Key {
        (self.kind, self.variable.clone(), self.construct.clone())
    }
}
