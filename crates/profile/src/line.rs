//! Takes a line of a trace apart, as the library puts it together: a head that repeats, and then figures.
//! Reading all of it as JSON would take several times as long as the program took to write it.

use crate::events::Data;

/// Times are nanoseconds.
#[derive(Default)]
pub struct Line<'a> {
    /// The event up to the last constant of its `args`. It lacks two closing braces.
    pub head: &'a [u8],
    pub thread: u64,
    pub start: u64,
    pub length: u64,
    pub busy: Option<u64>,
    pub data: Data,
    pub has_bytes: bool,
    pub teams: Option<u64>,
    pub threads: Option<u64>,
    pub uses: Box<[u64]>,
    pub is_unfinished: bool,
}

fn number(digits: &[u8]) -> Option<u64> {
    let digit = |byte: &u8| char::from(*byte).to_digit(10);
    digits.iter().try_fold(0u64, |number, byte| number.checked_mul(10)?.checked_add(digit(byte)?.into()))
}

fn nanoseconds(microseconds: &[u8]) -> Option<u64> {
    let [whole @ .., b'.', a, b, c] = microseconds else { return None };
    number(whole)?.checked_mul(1000)?.checked_add(number(&[*a, *b, *c])?)
}

/// Splits `rest,"key":value`. A string cannot hold what passes for a key, since its quotes are escaped.
fn last_field(text: &[u8]) -> Option<[&[u8]; 3]> {
    let close = text.iter().rposition(|&byte| byte == b'"')?;
    let open = text[..close].iter().rposition(|&byte| byte == b'"')?;
    Some([text[..open].strip_suffix(b",")?, &text[open + 1..close], text[close + 1..].strip_prefix(b":")?])
}

impl<'a> Line<'a> {
    /// `None` if it is cut off or damaged.
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        let [text @ .., _phase, b'"', b'}'] = text else { return None };
        let (mut line, mut extent) =
            (Self { head: text.strip_suffix(b",\"ph\":\"")?, ..Self::default() }, None);
        while let Some([mut rest, key, value]) = last_field(line.head) {
            match key {
                b"dur" => line.length = nanoseconds(value)?,
                b"ts" => line.start = nanoseconds(value)?,
                b"tid" => line.thread = number(value)?,
                b"pid" => rest = rest.strip_suffix(b"}")?,
                b"busy" => line.busy = Some(nanoseconds(value)?),
                b"bytes" => (line.data.bytes, line.has_bytes) = (number(value)?, true),
                b"to" => line.data.to = number(value)?,
                b"from" => line.data.from = number(value)?,
                b"extent" => extent = Some(number(value)?),
                b"hash" => line.data.hash = Some(number(value)?),
                b"peer" => line.data.peer = Some(number(value)?.try_into().ok()?),
                b"private" => line.data.is_private = true,
                b"teams" => line.teams = Some(number(value)?),
                b"threads" => line.threads = Some(number(value)?),
                b"teams_asked" | b"threads_asked" => {}
                b"uses" => line.uses = serde_json::from_slice(value).ok()?,
                b"unfinished" => line.is_unfinished = true,
                _ => break,
            }
            line.head = rest;
        }
        line.data.extent = extent.unwrap_or(line.data.bytes);
        Some(line)
    }
}
