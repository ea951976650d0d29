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
    Routine(&'a str),
}

pub(crate) fn print(text: &str) {
    let _ = std::io::stderr().write_all(text.as_bytes());
}

fn message(level: &str, text: impl Display) {
    print(&format!("outboard: {level}: {}\n", text.to_string().replace('\n', "\n  ")));
}

pub fn warn(text: impl Display) {
    message("warning", text);
}

pub fn error(origin: Origin, device: Option<&Context>, error: &Error) {
    message("error", describe(origin, device, error));
}

pub fn describe(origin: Origin, device: Option<&Context>, error: &Error) -> String {
    let device = device
        .map(|context| {
            let info = context.info();
            let place = if info.is_remote() { format!(", {}", info.uid) } else { String::new() };
            format!("device {} ({}{place}): ", context.number(), info.kind)
        })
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
