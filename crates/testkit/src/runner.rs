//! How to start a built program.

use std::ffi::OsString;
use std::process::Command;

#[derive(Clone, Debug, Default)]
pub struct Runner {
    /// The words before the program's name.
    pub prefix: Vec<OsString>,
    pub environment: Vec<(String, OsString)>,
    pub seconds: u32,
}

impl Runner {
    pub fn with(mut self, variable: &str, value: impl Into<OsString>) -> Self {
        self.environment.push((variable.into(), value.into()));
        self
    }

    /// The caller adds the program and its arguments.
    pub fn command(&self) -> Command {
        let mut command = Command::new("timeout");
        command.args(["-k", "1", &self.seconds.to_string()]).args(&self.prefix);
        command.env("OMP_TARGET_OFFLOAD", "mandatory").envs(self.environment.iter().cloned());
        command
    }
}
