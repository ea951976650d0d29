//! The arrays and structures that a function keeps on its stack.

use std::path::Path;

use addr2line::gimli::{
    self, AttributeValue, DwAt, EndianSlice, EntriesTreeNode, LittleEndian, Operation, UnitRef,
};
use object::{Object, ObjectSection};

type Bytes<'a> = EndianSlice<'a, LittleEndian>;
type Unit<'a, 'b> = UnitRef<'b, Bytes<'a>>;
type Entry<'a, 'b> = gimli::DebuggingInformationEntry<'b, 'b, Bytes<'a>>;

/// Deeper nesting than this, of scopes or of types, is taken for damage.
const DEEPEST: usize = 64;

/// What a variable's offset is from. A function that pushes arguments uses the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    FramePointer,
    StackPointer,
    CallersStackPointer,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Local {
    pub name: String,
    pub base: Base,
    pub offset: i64,
    pub bytes: u64,
}

/// All that are in scope at an address, or `None` if the place or the size of any is not plainly given.
pub fn locals(path: &Path, address: u64) -> Option<Vec<Local>> {
    let contents = crate::map(path)?;
    let file = object::File::parse(&*contents).ok()?;
    let section = |id: gimli::SectionId| {
        let bytes = file.section_by_name(id.name()).map(|section| section.data()).transpose();
        bytes.map(|bytes| Bytes::new(bytes.unwrap_or_default(), LittleEndian))
    };
    let dwarf = gimli::Dwarf::load(section).ok()?;
    let mut headers = dwarf.units();
    while let Some(header) = headers.next().ok()? {
        let unit = dwarf.unit(header).ok()?;
        let (unit, mut tree) = (unit.unit_ref(&dwarf), unit.entries_tree(None).ok()?);
        let root = tree.root().ok()?;
        if covers(unit, root.entry(), address) {
            // The sizes that flang gives its derived types are not to be relied on.
            let language = root.entry().attr_value(gimli::DW_AT_language).ok()??;
            (language != AttributeValue::Language(gimli::DW_LANG_Fortran95)).then_some(())?;
            let mut search = Search { unit, address, found: Vec::new() };
            return search.visit(root, None, 0).map(|()| search.found);
        }
    }
    None
}

fn covers<'a>(unit: Unit<'a, '_>, entry: &Entry<'a, '_>, address: u64) -> bool {
    let Ok(mut ranges) = unit.die_ranges(entry) else { return false };
    std::iter::from_fn(|| ranges.next().ok()?).any(|range| (range.begin..range.end).contains(&address))
}

struct Search<'a, 'b> {
    unit: Unit<'a, 'b>,
    address: u64,
    found: Vec<Local>,
}

impl<'a> Search<'a, '_> {
    /// `frame` is the place that the variables here are relative to, if they are in scope.
    fn visit(
        &mut self,
        node: EntriesTreeNode<Bytes<'a>>,
        mut frame: Option<(Base, i64)>,
        depth: usize,
    ) -> Option<()> {
        let entry = node.entry();
        match (entry.tag(), frame) {
            _ if depth > DEEPEST => return None,
            (
                gimli::DW_TAG_subprogram | gimli::DW_TAG_lexical_block | gimli::DW_TAG_inlined_subroutine,
                _,
            ) if !covers(self.unit, entry, self.address) => {
                frame = None;
            }
            (gimli::DW_TAG_subprogram, _) => {
                frame = Some(match self.operations(entry, gimli::DW_AT_frame_base)?[..] {
                    [Operation::Register { register: gimli::X86_64::RBP }] => (Base::FramePointer, 0),
                    [Operation::Register { register: gimli::X86_64::RSP }] => (Base::StackPointer, 0),
                    [Operation::CallFrameCFA] => (Base::CallersStackPointer, 0),
                    [Operation::CallFrameCFA, Operation::SignedConstant { value }, Operation::Plus] => {
                        (Base::CallersStackPointer, value)
                    }
                    _ => return None,
                });
            }
            (gimli::DW_TAG_variable | gimli::DW_TAG_formal_parameter, Some(frame)) => {
                return self.add(entry, frame);
            }
            _ => {}
        }
        let mut children = node.children();
        while let Some(child) = children.next().ok()? {
            self.visit(child, frame, depth + 1)?;
        }
        Some(())
    }

    fn add(&mut self, entry: &Entry<'a, '_>, (base, frame_offset): (Base, i64)) -> Option<()> {
        let unit = self.unit;
        let origin = self.follow(entry, gimli::DW_AT_abstract_origin);
        let described = origin.as_ref().unwrap_or(entry);
        let kind = self.follow(described, gimli::DW_AT_type).and_then(|kind| self.plain(kind))?;
        let is_scalar = matches!(
            kind.tag(),
            gimli::DW_TAG_pointer_type | gimli::DW_TAG_reference_type | gimli::DW_TAG_rvalue_reference_type
        ) || (kind.tag() != gimli::DW_TAG_array_type
            && self.size(kind.clone(), 0).is_some_and(|bytes| bytes <= 8));
        if is_scalar || entry.attr_value(gimli::DW_AT_location).ok()?.is_none() {
            return Some(());
        }
        let offset = match self.operations(entry, gimli::DW_AT_location)?[..] {
            [Operation::FrameOffset { offset }] => offset,
            [Operation::Address { .. } | Operation::AddressIndex { .. }] => return Some(()),
            _ => return None,
        };
        let name =
            unit.attr_string(described.attr_value(gimli::DW_AT_name).ok()??).ok()?.to_string_lossy().into();
        self.found.push(Local {
            name,
            base,
            offset: offset.wrapping_add(frame_offset),
            bytes: self.size(kind, 0)?,
        });
        Some(())
    }

    fn operations(&self, entry: &Entry<'a, '_>, attribute: DwAt) -> Option<Vec<Operation<Bytes<'a>>>> {
        let mut operations =
            entry.attr_value(attribute).ok()??.exprloc_value()?.operations(self.unit.encoding());
        std::iter::from_fn(|| operations.next().transpose()).collect::<Result<_, _>>().ok()
    }
}

impl<'a, 'b> Search<'a, 'b> {
    fn follow(&self, entry: &Entry<'a, '_>, attribute: DwAt) -> Option<Entry<'a, 'b>> {
        let AttributeValue::UnitRef(offset) = entry.attr_value(attribute).ok()?? else { return None };
        self.unit.unit.entry(offset).ok()
    }

    /// The type behind any aliases and qualifiers.
    fn plain(&self, kind: Entry<'a, 'b>) -> Option<Entry<'a, 'b>> {
        let wrappers = [
            gimli::DW_TAG_typedef,
            gimli::DW_TAG_const_type,
            gimli::DW_TAG_volatile_type,
            gimli::DW_TAG_restrict_type,
        ];
        let inner = |kind: &Entry<'a, 'b>| self.follow(kind, gimli::DW_AT_type);
        std::iter::successors(Some(kind), inner).take(DEEPEST).find(|kind| !wrappers.contains(&kind.tag()))
    }

    fn size(&self, kind: Entry<'a, 'b>, depth: usize) -> Option<u64> {
        let number = |entry: &Entry, attribute| entry.attr_value(attribute).ok()??.udata_value();
        match kind.tag() {
            gimli::DW_TAG_pointer_type => return Some(self.unit.encoding().address_size.into()),
            gimli::DW_TAG_array_type
                if depth < DEEPEST && number(&kind, gimli::DW_AT_byte_size).is_none() => {}
            _ => return number(&kind, gimli::DW_AT_byte_size),
        }
        let mut bytes = self.size(self.plain(self.follow(&kind, gimli::DW_AT_type)?)?, depth + 1)?;
        let mut tree = self.unit.entries_tree(Some(kind.offset())).ok()?;
        let mut dimensions = tree.root().ok()?.children();
        while let Some(dimension) = dimensions.next().ok()? {
            bytes = bytes.checked_mul(number(dimension.entry(), gimli::DW_AT_count)?)?;
        }
        Some(bytes)
    }
}
