//! The names of mapped data.

use outboard_runtime::Item;
use outboard_runtime::event::Mapping;

use super::host_memory::Reader;

/// How many items before an array's elements its descriptor is, at most.
const DESCRIPTOR_ITEMS: usize = 16;
/// A mapper can make very many items, and without debug information none has a name.
const SEARCHED_ITEMS: usize = 256;

/// The clause's spelling. `items` are those of the construct that has made the mapping.
pub fn name_of(mapping: &Mapping, items: &[Item]) -> Option<String> {
    let name = mapping.name.real_name();
    if mapping.name.variable().is_none_or(|variable| Some(variable.expression) == name) {
        // The entry that spans a structure's members has no name of its own.
        let mut members = items
            .iter()
            .take(SEARCHED_ITEMS)
            .filter(|item| item.size > 0 && mapping.host.contains(&item.begin));
        return name.or_else(|| members.find_map(|item| item.name.real_name()));
    }
    // flang gives an array's elements no name.
    let index = items.iter().position(|item| item.size > 0 && item.begin == mapping.host.start)?;
    let (before, mut reader) = (&items[index.saturating_sub(DESCRIPTOR_ITEMS)..index], Reader::default());
    // A descriptor starts with the address of the elements.
    let descriptors =
        before.iter().filter(|item| item.size > 0 && reader.word(item.begin) == Some(items[index].base));
    descriptors.filter_map(|item| item.name.real_name()).chain(name).next()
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
}
