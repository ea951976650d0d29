//! The process's executable memory, and whose code it holds.

use std::ops::Range;
use std::sync::OnceLock;

/// Libraries that read whole vectors around a string, or other functions' stack frames.
const SYSTEM_LIBRARIES: [&str; 7] =
    ["libc.so", "libc-2", "ld-linux", "ld-2", "libgcc_s.", "libpthread", "[vdso]"];

/// The code of Outboard's library, or of its worker.
static OUTBOARD: OnceLock<Range<usize>> = OnceLock::new();

#[derive(Clone, Debug, PartialEq)]
pub struct Region {
    pub range: Range<usize>,
    /// Code that can be written, such as a trampoline on the stack, may change with no system call.
    pub is_writable: bool,
    is_system: bool,
}

impl Region {
    pub fn has_watched_reads(&self) -> bool {
        !self.is_system && !is_outboard(self.range.start)
    }
}

pub fn start(address_in_outboard: usize) {
    let region = list().into_iter().find(|region| region.range.contains(&address_in_outboard));
    OUTBOARD.get_or_init(|| region.map_or(0..0, |region| region.range));
}

pub fn is_outboard(code: usize) -> bool {
    OUTBOARD.get().is_some_and(|range| range.contains(&code))
}

pub fn list() -> Vec<Region> {
    let text = std::fs::read("/proc/self/maps").unwrap_or_default();
    String::from_utf8_lossy(&text).lines().filter_map(parse).collect()
}

fn parse(line: &str) -> Option<Region> {
    let (range, rest) = line.split_once(' ')?;
    let [b'r', writable, b'x', ..] = rest.as_bytes() else { return None };
    let (start, end) = range.split_once('-')?;
    let name = rest.trim_end_matches(" (deleted)").rsplit(['/', ' ']).next()?;
    Some(Region {
        range: usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?,
        is_writable: *writable == b'w',
        is_system: SYSTEM_LIBRARIES.iter().any(|library| name.starts_with(library)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_executable_regions_and_survives_cut_lines() {
        let line = "7f00-7fa0 r-xp 00026000 fe:00 12   /opt/my libs/libc.so.6 (deleted)";
        assert_eq!(parse(line), Some(Region { range: 0x7f00..0x7fa0, is_writable: false, is_system: true }));
        assert!(
            parse("10-20 rwxp 0 00:00 0 [stack]").is_some_and(|stack| stack.is_writable && !stack.is_system)
        );
        assert_eq!(parse("10-20 rw-p 0 00:00 0"), None);
        assert!((0..13).all(|length| parse(&line[..length]).is_none()));
    }
}
