//! The right to join the job, which `outboard run --remote` leaves in a file.
//!
//! A rank can join once. The command may start a script that runs several programs, or none that offloads:
//! the first to take the ticket joins, and if it is left over, the command dismisses the workers.

use std::path::Path;
use std::{fs, io};

const WITH_LOCAL: &str = "with local devices";

#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    pub has_local_devices: bool,
}

impl Ticket {
    /// The variable that holds its path.
    pub const VARIABLE: &str = "OUTBOARD_REMOTE";

    pub fn leave(self, path: &Path) -> io::Result<()> {
        fs::write(path, if self.has_local_devices { WITH_LOCAL } else { "" })
    }

    /// Succeeds for one caller.
    pub fn take(path: &Path) -> io::Result<Self> {
        let has_local_devices = fs::read(path)? == WITH_LOCAL.as_bytes();
        fs::remove_file(path).map(|()| Self { has_local_devices })
    }
}
