//! The names of mapped data.

use std::collections::BTreeMap;

use outboard_runtime::event::Mapping;
use outboard_runtime::{Item, Location, SourceText};

use super::host_memory::Reader;

/// What flang calls an array's elements, and all that it maps implicitly.
const UNKNOWN: &str = "unknown";
/// How many items before an array's elements its descriptor is, at most.
const DESCRIPTOR_ITEMS: usize = 16;

/// The names that have been read from source files, by file, line and column.
#[derive(Default)]
pub struct Names(BTreeMap<(String, u32, u32), Option<String>>);

fn name_at(source: &str, line: u32, column: u32) -> Option<String> {
    let rest = source.lines().nth(line.checked_sub(1)? as usize)?.get(column.checked_sub(1)? as usize..)?;
    let name = rest.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_').next()?;
    name.starts_with(|letter: char| letter.is_ascii_alphabetic()).then(|| name.into())
}

impl Names {
    /// The clause's spelling. `items` are those of the construct that has made the mapping.
    pub fn of(&mut self, mapping: &Mapping, items: &[Item]) -> Option<String> {
        // The entry that spans a structure's members has no name of its own.
        let mut members = items.iter().filter(|item| item.size > 0 && mapping.host.contains(&item.begin));
        let own = mapping.name.name().or_else(|| members.find_map(|item| item.name.name()));
        if own.as_deref() != Some(UNKNOWN) {
            return own;
        }
        let index = items.iter().position(|item| item.size > 0 && item.begin == mapping.host.start)?;
        let (before, mut reader) = (&items[index.saturating_sub(DESCRIPTOR_ITEMS)..index], Reader::default());
        // A descriptor starts with the address of the elements.
        let mut descriptors =
            before.iter().filter(|item| item.size > 0 && reader.word(item.begin) == Some(items[index].base));
        descriptors.find_map(|item| self.declared(item.name)).or_else(|| self.declared(mapping.name))
    }

    /// flang gives the place of the declaration even if it gives no name.
    fn declared(&mut self, text: SourceText) -> Option<String> {
        let variable = text.variable()?;
        if variable.expression != UNKNOWN {
            return Some(variable.expression);
        }
        let Location { file, line, column } = variable.declared;
        let read = |(file, ..): &(String, u32, u32)| {
            name_at(&String::from_utf8_lossy(&std::fs::read(file).ok()?), line, column)
        };
        self.0.entry((file, line, column)).or_insert_with_key(read).clone()
    }
}

/// `grid.cells` for `grid.cells[0:n]`.
pub fn without_section(name: &str) -> &str {
    let mut depth = 0;
    let opens = name.rfind(|letter| {
        depth += i32::from("])".contains(letter)) - i32::from("[(".contains(letter));
        depth == 0
    });
    opens.filter(|&at| at > 0 && name.ends_with([']', ')'])).map_or(name, |at| &name[..at])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_off_only_the_last_section() {
        let names = ["a", "a[0:n]", "rows[i[2]].cells[:n[0]]", "a[1].b", "]", "sea%depth(1:n)", "(*p)"];
        assert_eq!(
            names.map(without_section),
            ["a", "a", "rows[i[2]].cells", "a[1].b", "]", "sea%depth", "(*p)"]
        );
    }

    #[test]
    fn reads_a_name_only_where_one_starts() {
        let source = "! \u{e9}\r\n  real :: sea_2(:)\r\n  !$omp target\r\n";
        assert_eq!(name_at(source, 2, 11).as_deref(), Some("sea_2"));
        assert!(
            [(0, 1), (1, 4), (2, 0), (2, 99), (3, 3), (9, 1)]
                .iter()
                .all(|&(line, column)| name_at(source, line, column).is_none())
        );
    }
}
