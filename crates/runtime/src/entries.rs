//! The table of offload entries, in clang 19's layout and in that of later versions.

use crate::library::{EntryKind, Requires};

const OLD_SIZE: usize = 32;
const NEW_SIZE: usize = 56;
const OPENMP: u64 = 1;

const INDIRECT: u64 = 0x8;
const REQUIRES: u64 = 0x10;
const VTABLE: u64 = 0x20;

#[derive(Debug, PartialEq)]
pub struct RawEntry {
    pub kind: EntryKind,
    pub address: usize,
    /// The address of a C string.
    pub name: usize,
    pub size: usize,
}

/// Before clang 21 the table is not aligned.
fn field(record: &[u8], offset: usize, bytes: usize) -> u64 {
    record[offset..offset + bytes].iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

/// An old `requires` entry also starts with a null word, but goes on with the address of a name.
fn is_new(record: &[u8]) -> bool {
    field(record, 0, 8) == 0 && field(record, 8, 2) == 1 && field(record, 10, 2) <= 0xff
}

pub fn has_new_layout(table: &[u8]) -> bool {
    table.len().is_multiple_of(NEW_SIZE) && table.chunks(NEW_SIZE).all(is_new)
}

/// Gives `None` if the bytes are a table of neither layout.
pub fn parse(table: &[u8]) -> Option<Vec<RawEntry>> {
    let entry = |address: u64, name: u64, size: u64, flags: u64, data: u64| {
        let kind = match flags {
            _ if flags & REQUIRES != 0 => EntryKind::Requires(Requires::from_bits_truncate(data)),
            _ if flags & VTABLE != 0 => EntryKind::Vtable,
            _ if flags & INDIRECT != 0 => EntryKind::Function,
            _ if size == 0 => EntryKind::Kernel,
            _ => EntryKind::Variable,
        };
        let is_sound = name != 0 && address.checked_add(size.max(1)).is_some();
        is_sound.then_some(RawEntry {
            kind,
            address: address as usize,
            name: name as usize,
            size: size as usize,
        })
    };
    if has_new_layout(table) {
        let own = table.chunks(NEW_SIZE).filter(|record| field(record, 10, 2) == OPENMP);
        own.map(|r| {
            entry(field(r, 16, 8), field(r, 24, 8), field(r, 32, 8), field(r, 12, 4), field(r, 40, 8))
        })
        .collect()
    } else if table.len().is_multiple_of(OLD_SIZE) {
        let all = table.chunks(OLD_SIZE);
        all.map(|r| entry(field(r, 0, 8), field(r, 8, 8), field(r, 16, 8), field(r, 24, 4), field(r, 28, 4)))
            .collect()
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// The kind, with the size, flags and data that a compiler writes for it.
    const KINDS: [(EntryKind, u64, u64, u64); 6] = [
        (EntryKind::Kernel, 0, 0, 0),
        (EntryKind::Variable, 24, 0, 0),
        (EntryKind::Variable, 8, 0x1, 0),
        (EntryKind::Function, 8, 0x8, 0),
        (EntryKind::Vtable, 40, 0x20, 0),
        (EntryKind::Requires(Requires::UNIFIED_SHARED_MEMORY), 0, 0x10, 8),
    ];

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn both_layouts_give_the_same_entries(picks in prop::collection::vec((0..KINDS.len(), 1u64..1 << 47), 0..16)) {
            let (mut old, mut new, mut expected) = (Vec::new(), Vec::new(), Vec::new());
            for (pick, name) in picks {
                let (kind, size, flags, data) = KINDS[pick];
                let address = if flags == 0x10 { 0 } else { name + 64 };
                old.extend([address, name, size, flags | data << 32].map(u64::to_le_bytes).concat());
                new.extend([0, 1 | 1 << 16 | flags << 32, address, name, size, data, 0].map(u64::to_le_bytes).concat());
                // A CUDA entry, which is not for this runtime.
                new.extend([0, 1 | 2 << 16, address, name, 0, 0, 0].map(u64::to_le_bytes).concat());
                expected.push(RawEntry { kind, address: address as usize, name: name as usize, size: size as usize });
            }
            prop_assert_eq!(&parse(&old).unwrap(), &expected);
            prop_assert_eq!(&parse(&new).unwrap(), &expected);
        }

        #[test]
        fn any_bytes_give_sound_entries_or_none(table in prop::collection::vec(prop_oneof![Just(0u8), any::<u8>()], 0..130)) {
            for entry in parse(&table).unwrap_or_default() {
                prop_assert!(entry.name != 0 && entry.address.checked_add(entry.size).is_some());
            }
        }
    }
}
