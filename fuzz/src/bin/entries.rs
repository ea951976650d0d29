//! What a compiler passes: its table of entries, its source texts, and the records of a strided section.

#![no_main]

use std::ffi::CString;

use outboard_runtime::{SourceText, entries, strided};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match bytes {
        [0, table @ ..] => read_table(table),
        [1, text @ ..] => read_text(text),
        [form, size, count, rest @ ..] => {
            let (records, text) = rest.split_at(rest.len().min(usize::from(*count) * 24));
            read_section(records.as_chunks().0, (*size).into(), text, form % 2 == 0);
        }
        _ => {}
    }
});

fn read_table(table: &[u8]) {
    for entry in entries::parse(table).unwrap_or_default() {
        assert!(entry.name != 0 && entry.address.checked_add(entry.size).is_some());
    }
}

fn read_text(text: &[u8]) {
    let Ok(text) = CString::new(text) else { return };
    // SAFETY: the string outlives its uses.
    let source = unsafe { SourceText::new(text.as_ptr()) };
    assert!(source.location().is_none_or(|location| location.line > 0));
    assert!(source.variable().is_none_or(|variable| variable.declared.line > 0));
}

fn read_section(records: &[[u8; 24]], size: u64, text: &[u8], has_byte_offsets: bool) {
    let record = |index: usize| {
        // SAFETY: a record is three integers.
        unsafe { std::mem::transmute::<[u8; 24], strided::Record>(*records.get(index).unwrap_or(&[0; 24])) }
    };
    let expression = || Some(String::from_utf8_lossy(text).into_owned());
    let Some((_, shape)) = strided::decode(record, size, expression, || has_byte_offsets) else { return };
    let extent = shape.to_extent();
    if shape.bytes() < 1 << 12 {
        shape.for_each(0, |at, _| assert!(at + shape.run() <= extent));
    }
}
