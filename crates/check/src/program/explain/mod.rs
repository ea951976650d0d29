//! Puts findings into words.

mod host;
mod kernel;

use outboard_runtime::MapFlags;
use outboard_runtime::event::Mapping;

use super::ledger::{Data, Ledger, Origin, Site};
use super::observer;
use crate::finding::{Finding, Kind};
pub use host::*;

/// The clause's spelling. The entry that spans a structure's members may have none, so theirs is taken.
pub fn name_of(mapping: &Mapping) -> Option<String> {
    mapping.name.name().or_else(|| {
        let current = observer::current()?;
        let members = current
            .items
            .iter()
            .filter(|item| !item.has(MapFlags::LITERAL) && mapping.host.contains(&item.begin));
        members.into_iter().find_map(|item| item.name.name())
    })
}

/// `grid.cells` for `grid.cells[0:n]`.
fn without_section(name: &str) -> &str {
    let mut depth = 0;
    let opens = name.rfind(|letter| {
        depth += i32::from(letter == ']') - i32::from(letter == '[');
        depth == 0
    });
    opens.filter(|_| name.ends_with(']')).map_or(name, |at| &name[..at])
}

impl Data {
    /// What to write in a clause.
    fn item(&self) -> &str {
        self.name.as_deref().unwrap_or("...")
    }
}

impl Ledger {
    fn at(&mut self, site: &Site) -> String {
        self.place(site).unwrap_or_default().to_string()
    }

    /// As the subject or object of a sentence.
    fn called(&mut self, data: &Data) -> String {
        let (bytes, made) = (data.device.len(), self.at(&data.made));
        match (&data.name, data.origin) {
            (Some(name), Origin::Global(_)) => format!("the global '{name}'"),
            (Some(name), _) => format!("'{name}' ({bytes} bytes, mapped at {made})"),
            (None, Origin::Allocated) => {
                format!("the {bytes} bytes from {} at {made}", data.made.routine.unwrap_or("a routine"))
            }
            (None, Origin::Associated) => format!("the {bytes} bytes associated at {made}"),
            (None, _) => format!("the {bytes} bytes at {:#x}, mapped at {made}", data.host.start),
        }
    }

    fn finding(
        &mut self,
        kind: Kind,
        device: usize,
        data: Option<&Data>,
        site: &Site,
        (message, fix): (String, String),
    ) -> Finding {
        let variable = data.and_then(|data| data.name.as_deref()).map(Into::into);
        Finding {
            device: Some(device),
            variable,
            construct: self.place(site),
            ..Finding::new(kind, message, fix)
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn takes_off_only_the_last_section() {
        let names = ["a", "a[0:n]", "rows[i[2]].cells[:n[0]]", "a[1].b", "]"];
        assert_eq!(names.map(super::without_section), ["a", "a", "rows[i[2]].cells", "a[1].b", "]"]);
    }
}
