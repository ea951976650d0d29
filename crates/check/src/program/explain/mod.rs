//! Puts findings into words.

mod host;
mod kernel;

use super::ledger::{Data, Ledger, Origin, Site};
use super::names::without_section;
use crate::finding::{Finding, Kind, Place};
pub use host::*;

const IN_FORTRAN: [(&str, &str); 4] = [
    ("[first:length]", "(first:last)"),
    ("[i][:length]", "(i)%member"),
    (".member", "%member"),
    ("[:length]", ""),
];

impl Data {
    /// What to write in a clause.
    fn item(&self) -> &str {
        self.name.as_deref().unwrap_or("...")
    }
}

impl Ledger {
    /// Without the file's folder, which the finding's own place gives.
    fn at(&mut self, site: &Site) -> String {
        let place = self.place(site).unwrap_or_default();
        Place {
            file: place.file.as_deref().and_then(|file| file.rsplit('/').next()).map(Into::into),
            ..place
        }
        .to_string()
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
        let construct = self.place(site);
        let extension = construct
            .as_ref()
            .and_then(|place| place.file.as_ref()?.rsplit_once('.'))
            .map(|(_, extension)| extension);
        let spellings = if extension.is_some_and(|extension| extension.starts_with(['f', 'F'])) {
            &IN_FORTRAN[..]
        } else {
            &[]
        };
        let fix = spellings.iter().fold(fix, |fix, (in_c, in_fortran)| fix.replace(in_c, in_fortran));
        Finding { device: Some(device), variable, construct, ..Finding::new(kind, message, fix) }
    }
}
