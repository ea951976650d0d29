//! Prints what an image's kernels have left in its mailbox: their messages, and on AMD GPUs their output.

use std::ffi::{CStr, CString, c_char, c_int};
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use outboard_device::{DeviceAddress, MemoryKind};
use outboard_devlib::format::{Argument, next_conversion};
use outboard_devlib::mailbox::{Kind, Mailbox, WORDS};
use outboard_devlib::services::{self, MAILBOX_MARK, Services};

use crate::context::Context;
use crate::error::Result;
use crate::report;
use crate::runtime::Runtime;

unsafe extern "C" {
    /// The program's own stream, so that its lines and its kernels' keep their order.
    static stdout: *mut libc::FILE;
}

pub struct Mail {
    pub address: DeviceAddress,
    device: usize,
    /// Held by the reader.
    is_open: Mutex<bool>,
}

impl Runtime {
    pub(crate) fn make_mailbox(&self, context: &Context) -> Result<Mail> {
        let address = self.allocate(context, MemoryKind::Host, Mail::BYTES)?;
        // SAFETY: it is new host memory of that size.
        Ok(unsafe { Mail::at(address, context.number()) })
    }
}

impl Mail {
    pub const BYTES: usize = size_of::<Mailbox>();
    /// The variable in which an image looks for the mailbox's address, and how far into it.
    pub const SLOT: (&CStr, u64) = (services::SYMBOL, std::mem::offset_of!(Services, mailbox) as u64);

    pub fn is_wanted_by(image: &[u8]) -> bool {
        crate::modules::holds(image, &MAILBOX_MARK)
    }

    /// # Safety
    /// The address is that of [`Mail::BYTES`] of host memory, which nothing else uses.
    pub unsafe fn at(address: DeviceAddress, device: usize) -> Self {
        // SAFETY: passed on from the caller.
        unsafe { (address as *mut Mailbox).write_bytes(0, 1) };
        Self { address, device, is_open: Mutex::new(true) }
    }

    /// To be called before a driver takes the memory away.
    pub(crate) fn close(&self) {
        *self.is_open.lock().unwrap() = false;
    }

    /// To be called after each of the image's kernels, even one that has faulted.
    pub fn deliver(&self) {
        let is_open = self.is_open.lock().unwrap();
        if !*is_open {
            return;
        }
        // SAFETY: the memory is kept for as long as the image's kernels can run.
        let mailbox = unsafe { &*(self.address as *const Mailbox) };
        let mut last = Vec::new();
        loop {
            let start = mailbox.taken.load(Relaxed);
            let header = mailbox.word(start).load(Acquire);
            let end = start + u64::from(header as u32).min(WORDS as u64);
            if end == start {
                break;
            }
            let words: Vec<u64> = (start..end).map(|at| mailbox.word(at).swap(0, Relaxed)).collect();
            mailbox.taken.store(end, Release);
            let (kind, text) = (header >> 32, render(&words[1..]).unwrap_or_default());
            // Thousands of threads may fail alike.
            if kind == Kind::Output as u64 || text != last {
                self.print(kind, &text);
            }
            last = text;
        }
        if mailbox.overflowed.load(Relaxed) != 0 {
            mailbox.overflowed.store(0, Relaxed);
            let (device, mebibytes) = (self.device, (WORDS * size_of::<u64>()) >> 20);
            report::warn(format!(
                "device {device}: a kernel printed more than {mebibytes} MiB, and the rest is lost"
            ));
        }
    }

    fn print(&self, kind: u64, text: &[u8]) {
        if kind == Kind::Output as u64 {
            // SAFETY: the text has that length.
            unsafe { libc::fwrite(text.as_ptr().cast(), 1, text.len(), stdout) };
        } else {
            let level = if kind == Kind::Error as u64 { "error" } else { "warning" };
            report::message(level, format_args!("device {}: {}", self.device, String::from_utf8_lossy(text)));
        }
    }
}

fn take_text(words: &mut impl Iterator<Item = u64>) -> Option<Vec<u8>> {
    let length = words.next()? as usize;
    let mut text: Vec<u8> = words.take(length.div_ceil(8)).flat_map(u64::to_le_bytes).collect();
    text.truncate(length);
    Some(text)
}

/// Prints one value through the C library. `print` calls `snprintf` with the buffer that it is given.
fn converted(print: impl Fn(*mut c_char, usize) -> c_int) -> Option<Vec<u8>> {
    let length = usize::try_from(print(std::ptr::null_mut(), 0)).ok().filter(|&length| length < 1 << 24)?;
    let mut text = vec![0u8; length + 1];
    print(text.as_mut_ptr().cast(), text.len());
    text.pop();
    Some(text)
}

/// The text of a letter, or `None` if it is damaged.
fn render(letter: &[u64]) -> Option<Vec<u8>> {
    let mut words = letter.iter().copied();
    let (format, mut text, mut position) = (take_text(&mut words)?, Vec::new(), 0);
    while let Some(conversion) = next_conversion(&format, position) {
        text.extend(&format[position..conversion.start]);
        position = conversion.end;
        let (&letter, flags) = format[conversion.start..position].split_last()?;
        // It is rewritten so that it takes exactly the one value that is passed.
        let mut plain = Vec::new();
        for &byte in flags.iter().filter(|byte| !b"ljztL".contains(byte)) {
            match byte {
                b'*' => match words.next()? as i32 {
                    ..0 if plain.ends_with(b".") => _ = plain.pop(),
                    number => plain.extend(number.to_string().bytes()),
                },
                _ => plain.push(byte),
            }
        }
        plain.extend((conversion.argument == Argument::Long && letter != b'p').then_some(b'l'));
        let plain = CString::new([&plain[..], &[letter]].concat()).ok()?;
        macro_rules! print {
            ($value:expr) => {{
                let value = $value;
                // SAFETY: the conversion takes a value of this type.
                converted(|buffer, room| unsafe { libc::snprintf(buffer, room, plain.as_ptr(), value) })?
            }};
        }
        text.extend(match conversion.argument {
            Argument::Nothing if letter == b'%' => b"%".into(),
            Argument::Nothing => format[conversion.start..position].into(),
            Argument::Count => words.next().map(|_| Vec::new())?,
            Argument::Int => print!(words.next()? as c_int),
            Argument::Long => print!(words.next()?),
            Argument::Double => print!(f64::from_bits(words.next()?)),
            Argument::Text => {
                let argument = CString::new(take_text(&mut words)?).ok()?;
                print!(argument.as_ptr())
            }
        });
    }
    text.extend(&format[position..]);
    Some(text)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU64;

    use proptest::prelude::*;

    use super::*;

    fn through_a_mailbox(format: &str, arguments: &[u32]) -> String {
        // SAFETY: zeroes are an empty mailbox, and each test passes what its format asks for.
        let (mailbox, posted) = unsafe {
            let (mailbox, posted) = (Box::<Mailbox>::new_zeroed().assume_init(), AtomicU64::new(0));
            mailbox.post(&posted, Kind::Output, format.as_bytes(), arguments.as_ptr(), || ());
            (mailbox, posted.into_inner())
        };
        let letter: Vec<u64> = (1..posted).map(|at| mailbox.word(at).load(Relaxed)).collect();
        String::from_utf8(render(&letter).unwrap()).unwrap()
    }

    #[test]
    fn a_letter_reads_as_printf_would_print_it() {
        let wide = |word: u64| [word as u32, (word >> 32) as u32];
        let (text, unended) = (wide(c"some text".as_ptr() as u64), wide(b"abc".as_ptr() as u64));
        let arguments = [
            &[-7i32 as u32][..],
            &wide(1 << 40),
            &[8, 2],
            &wide(2.5f64.to_bits()),
            &text,
            &[2],
            &unended,
            &wide(0),
            &[65],
        ];
        assert_eq!(
            through_a_mailbox("%-4d|%zx|%*.*f|%10s|%.*s|%s|%c 100%%\n", &arguments.concat()),
            "-7  |10000000000|    2.50| some text|ab|(null)|A 100%\n"
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_letter_is_printed_or_refused(format in "[%.*0-9lhsdnfp$]{0,12}", rest in prop::collection::vec(0u64..300, 0..6)) {
            let mut letter = vec![format.len() as u64];
            letter.extend(format.as_bytes().chunks(8).map(|word| word.iter().rev().fold(0, |all, &byte| all << 8 | u64::from(byte))));
            letter.extend(rest);
            let text = render(&letter);
            prop_assert!(format.contains('%') || text == Some(format.into_bytes()));
        }
    }
}
