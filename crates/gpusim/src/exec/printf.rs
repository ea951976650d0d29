//! `printf` for kernels. The host's C library formats each conversion.

use std::ffi::{CString, c_char, c_int};

use crate::Fault;

/// Gives the value of so many bytes at a generic address.
pub trait Read: FnMut(u64, u64) -> Result<u64, Fault> {}
impl<F: FnMut(u64, u64) -> Result<u64, Fault>> Read for F {}

/// The bytes at `address`, up to a NUL.
pub fn string(read: &mut impl Read, address: u64) -> Result<Vec<u8>, Fault> {
    (address..)
        .map(|at| read(at, 1).map(|byte| byte as u8))
        .take_while(|byte| !matches!(byte, Ok(0)))
        .collect()
}

/// A packed list of arguments, each aligned to its size.
struct Arguments {
    next: u64,
    taken: u64,
}

impl Arguments {
    fn take(&mut self, read: &mut impl Read, size: u64) -> Result<u64, Fault> {
        let address = self.next.wrapping_add(size - 1) & !(size - 1);
        self.next = address.wrapping_add(size);
        self.taken += 1;
        read(address, size)
    }
}

enum Value {
    Int(c_int),
    Long(u64),
    Double(f64),
    Text(CString),
}

/// `specification` must be a single conversion that takes `value` and nothing else.
fn render(specification: Vec<u8>, value: Value) -> Vec<u8> {
    let specification = CString::new(specification).expect("the format ended at its first NUL");
    let print = |buffer: &mut [u8]| {
        let (to, room, format) = (buffer.as_mut_ptr().cast::<c_char>(), buffer.len(), specification.as_ptr());
        // SAFETY: the buffer has `room` bytes, and `format` chose the value's type by the conversion.
        let length = unsafe {
            match &value {
                Value::Int(value) => libc::snprintf(to, room, format, *value),
                Value::Long(value) => libc::snprintf(to, room, format, *value),
                Value::Double(value) => libc::snprintf(to, room, format, *value),
                Value::Text(value) => libc::snprintf(to, room, format, value.as_ptr()),
            }
        };
        length.max(0) as usize
    };
    let mut buffer = vec![0; print(&mut []) + 1];
    print(&mut buffer);
    buffer.pop();
    buffer
}

/// The text, and the number of arguments that it took.
pub fn format(read: &mut impl Read, format: u64, arguments: u64) -> Result<(Vec<u8>, u64), Fault> {
    let mut arguments = Arguments { next: arguments, taken: 0 };
    let mut format = string(read, format)?.into_iter().peekable();
    let mut text = Vec::new();
    while let Some(byte) = format.next() {
        if byte != b'%' {
            text.push(byte);
            continue;
        }
        let mut specification = vec![b'%'];
        while let Some(byte) = format.next_if(|byte| b"-+ #.*0123456789".contains(byte)) {
            match byte {
                b'*' => specification.extend((arguments.take(read, 4)? as i32).to_string().bytes()),
                _ => specification.push(byte),
            }
        }
        let length: Vec<u8> = std::iter::from_fn(|| format.next_if(|byte| b"hlzjt".contains(byte))).collect();
        let is_long = length.iter().any(|&byte| byte != b'h');
        let conversion = format.next();
        let value = match conversion {
            Some(b'd' | b'i' | b'u' | b'o' | b'x' | b'X') if is_long => {
                specification.push(b'l');
                Value::Long(arguments.take(read, 8)?)
            }
            Some(b'd' | b'i' | b'u' | b'o' | b'x' | b'X') => {
                specification.extend(length);
                Value::Int(arguments.take(read, 4)? as c_int)
            }
            Some(b'c') => Value::Int(arguments.take(read, 4)? as c_int),
            Some(b'p') => Value::Long(arguments.take(read, 8)?),
            Some(b'e' | b'E' | b'f' | b'F' | b'g' | b'G' | b'a' | b'A') => {
                Value::Double(f64::from_bits(arguments.take(read, 8)?))
            }
            Some(b's') => Value::Text(match arguments.take(read, 8)? {
                0 => c"(null)".into(),
                address => CString::new(string(read, address)?).expect("the string ended at its first NUL"),
            }),
            Some(b'%') => {
                text.push(b'%');
                continue;
            }
            _ => {
                text.extend(specification.into_iter().chain(length).chain(conversion));
                continue;
            }
        };
        specification.extend(conversion);
        text.extend(render(specification, value));
    }
    Ok((text, arguments.taken))
}
