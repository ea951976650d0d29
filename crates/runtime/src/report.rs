//! Messages on standard error. Each is one write, so those of different threads do not mix.

use std::fmt::Display;
use std::io::Write;

use crate::context::Context;
use crate::error::Error;
use crate::source::SourceText;

/// Where something went wrong.
#[derive(Clone, Copy)]
pub enum Origin<'a> {
    Construct(SourceText),
    /// A routine's name, or any other words for the place.
    Routine(&'a str),
}

pub(crate) fn print(text: &str) {
    let _ = std::io::stderr().write_all(text.as_bytes());
}

pub fn message(level: &str, text: impl Display) {
    print(&format!("outboard: {level}: {}\n", text.to_string().replace('\n', "\n  ")));
}

pub fn warn(text: impl Display) {
    message("warning", text);
}

pub fn error(origin: Origin, device: Option<&Context>, error: &Error) {
    message("error", describe(origin, device, error));
}

pub fn describe(origin: Origin, device: Option<&Context>, error: &Error) -> String {
    let remote = device.map(Context::info).filter(|info| info.is_remote());
    let error = remote.map_or(error.to_string(), |info| format!("{error}\nThe device is {}.", info.uid));
    let device = device
        .map(|context| format!("device {} ({}): ", context.number(), context.info().kind))
        .unwrap_or_default();
    match origin {
        Origin::Routine(name) => format!("{name}: {device}{error}"),
        Origin::Construct(source) => match source.location() {
            Some(location) => format!("{location}: {device}{error}"),
            None => {
                format!("{device}{error}\nBuild with -g to see source lines and the names of variables here.")
            }
        },
    }
}
