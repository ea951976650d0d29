//! Source locations and variable names, which compilers pass as `;`-separated C strings.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};
use std::fmt;
use std::path::Path;
use std::sync::Mutex;

/// What flang calls an array's elements and all that it maps implicitly, and the file of a construct.
const NAMELESS: &str = "unknown";
const FILELESS: &str = "FIRModule";
const NOWHERE: &CStr = c";unknown;unknown;0;0;;";

/// A compiler's constant string, read only when a message needs it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SourceText(usize);

impl SourceText {
    /// # Safety
    /// `text` is null, or a C string that lives until its library is unregistered.
    #[inline]
    pub unsafe fn new(text: *const c_char) -> Self {
        Self(text as usize)
    }

    pub fn address(self) -> usize {
        self.0
    }

    fn bytes(&self) -> &CStr {
        // SAFETY: promised to `new`.
        if self.0 == 0 { NOWHERE } else { unsafe { CStr::from_ptr(self.0 as *const c_char) } }
    }

    fn read(&self) -> Cow<'_, str> {
        self.bytes().to_string_lossy()
    }

    /// Reads `;file;function;line;column;;`.
    pub fn location(self) -> Option<Location> {
        parse_location(&self.read())
    }

    /// A construct's line where [`Self::location`] has no file for it. flang's debug information has the file,
    /// but gives the construct's calls the line of some earlier statement.
    pub fn line(self) -> Option<u32> {
        parse_line(&self.read())
    }

    /// A target region's text. Where the compiler gives it no place, its kernel's name has the line.
    ///
    /// # Safety
    /// The name lives until its library is unregistered.
    pub(crate) unsafe fn or_kernel(self, name: &CStr) -> Self {
        if self.bytes() == NOWHERE { Self(name.as_ptr() as usize) } else { self }
    }

    /// Reads `;expression;file;line;column;;`.
    pub fn variable(self) -> Option<Variable> {
        parse_variable(&self.read())
    }

    /// What messages call a variable. A `declare target` variable has only its symbol's name.
    pub fn name(self) -> Option<String> {
        let text = self.read();
        let is_symbol = !text.is_empty() && !text.starts_with(';');
        parse_variable(&text).map(Variable::into_name).or(is_symbol.then(|| text.into_owned()))
    }

    /// As `name`, if the program's source spells it so.
    pub fn real_name(self) -> Option<String> {
        self.name().filter(|name| name.split('@').next() != Some(NAMELESS))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    pub file: String,
    pub line: u32,
    pub column: u32,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.file, self.line, self.column)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variable {
    /// As written in the clause, such as `a[0:n]`.
    pub expression: String,
    pub declared: Location,
}

impl Variable {
    /// Where flang gives no name it mostly gives the declaration's place, so the source file has the name.
    fn into_name(self) -> String {
        static READ: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());
        let Self { expression, declared } = self;
        // For a variable of an included file, the name is a dump of the compiler's own notes.
        if expression != NAMELESS && !expression.starts_with("loc(") {
            return expression;
        }
        let read = |place: &String| {
            let file = Some(Path::new(&declared.file)).filter(|file| file.is_file());
            match file.and_then(|file| std::fs::read(file).ok()) {
                Some(source) => name_at(&source, declared.line, declared.column).unwrap_or(NAMELESS.into()),
                None => format!("{NAMELESS}@{place}"),
            }
        };
        READ.lock().unwrap().entry(declared.to_string()).or_insert_with_key(read).clone()
    }
}

fn name_at(source: &[u8], line: u32, column: u32) -> Option<String> {
    let line = source.split(|&byte| byte == b'\n').nth(line.checked_sub(1)? as usize)?;
    let (before, rest) = line.split_at_checked(column.checked_sub(1)? as usize)?;
    // For some variables the place is that of an unrelated statement.
    before.windows(2).find(|pair| pair == b"::")?;
    let name = rest.split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_').next()?;
    name.first()?.is_ascii_alphabetic().then(|| String::from_utf8_lossy(name).into())
}

/// Splits off the two numbers. A file's name may itself hold semicolons.
fn split(text: &str) -> Option<(&str, u32, u32)> {
    let (rest, column) = text.strip_prefix(';')?.strip_suffix(";;")?.rsplit_once(';')?;
    let (names, line) = rest.rsplit_once(';')?;
    Some((names, line.parse().ok().filter(|&line| line > 0)?, column.parse().ok()?))
}

fn parse_location(text: &str) -> Option<Location> {
    let (names, line, column) = split(text)?;
    let (file, _) = names.rsplit_once(';').filter(|(file, _)| *file != FILELESS)?;
    Some(Location { file: file.into(), line, column })
}

/// A kernel's name ends in `_l12`, or in `_l12_1` for the second on that line.
fn parse_line(text: &str) -> Option<u32> {
    let in_name = || text.rsplit_once("_l")?.1.split('_').next()?.parse().ok();
    if text.starts_with(';') { Some(split(text)?.1) } else { in_name() }
}

fn parse_variable(text: &str) -> Option<Variable> {
    let (names, line, column) = split(text)?;
    let is_fortran_file = |name: &str| {
        let extension = name.rsplit_once('.').unwrap_or_default().1;
        ["f", "for", "f77", "f90", "f95", "f03", "f08", "f18"]
            .iter()
            .any(|known| known.eq_ignore_ascii_case(extension))
    };
    let (expression, file) = match names.rsplit_once(';')? {
        // flang puts the file first. Its names never hold a dot, as the name of a C file does.
        (file, name) if is_fortran_file(file) && !name.contains('.') => (name, file),
        _ => names.split_once(';')?,
    };
    Some(Variable { expression: expression.into(), declared: Location { file: file.into(), line, column } })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn reads_what_clang_and_flang_write() {
        assert_eq!(parse_location(";a.c;main;8;1;;").unwrap().to_string(), "a.c:8:1");
        assert_eq!(parse_location(";unknown;unknown;0;0;;"), None);
        let texts =
            [";FIRModule;P;6;7;;", "__omp_offloading_fe_99__QPall_lines_l7_1", ";unknown;unknown;0;0;;"];
        assert_eq!(texts.map(parse_line), [Some(6), Some(7), None]);
        assert_eq!(parse_variable(";cell.f;a.c;5;17;;").unwrap().expression, "cell.f");
        let fortran = parse_variable(";sea.F90;grid%depth;5;17;;").unwrap();
        assert_eq!((&*fortran.expression, &*fortran.declared.file), ("grid%depth", "sea.F90"));
    }

    #[test]
    fn reads_a_name_only_where_one_starts() {
        let source = "! \u{e9}\r\n  real :: sea_2(:)\r\n  errors = 0\r\n".as_bytes();
        assert_eq!(name_at(source, 2, 11).as_deref(), Some("sea_2"));
        for (line, column) in [(0, 1), (1, 4), (2, 0), (2, 99), (3, 3), (9, 1)] {
            assert_eq!(name_at(source, line, column), None);
        }
        assert_eq!(parse_variable(";gone.f90;unknown;2;7;;").unwrap().into_name(), "unknown@gone.f90:2:7");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_file_name_survives(stem in "[ -~]{0,12}", line in 1u32.., column: u32) {
            let expected = Location { file: format!("{stem}.c"), line, column };
            let file = &expected.file;
            prop_assert_eq!(parse_location(&format!(";{file};main;{line};{column};;")), Some(expected.clone()));
            let variable = parse_variable(&format!(";a[0:n];{file};{line};{column};;"));
            prop_assert_eq!(variable, Some(Variable { expression: "a[0:n]".into(), declared: expected }));
        }
    }
}
