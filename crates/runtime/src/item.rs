//! A construct's list items, in one form for every compiler.

use std::ops::Range;

use outboard_device::Shape;

use crate::source::SourceText;

bitflags::bitflags! {
    /// The low 16 bits have the values that compilers give them.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct MapFlags: u32 {
        const TO = 0x1;
        const FROM = 0x2;
        const ALWAYS = 0x4;
        const DELETE = 0x8;
        /// Also attach [`Item::pointer`] to this item.
        const POINTEE = 0x10;
        /// Gives the kernel an argument.
        const ARGUMENT = 0x20;
        /// Gives the program a device address: `use_device_ptr` and `use_device_addr`.
        const RETURNED = 0x40;
        const PRIVATE = 0x80;
        const LITERAL = 0x100;
        const IMPLICIT = 0x200;
        const CLOSE = 0x400;
        const PRESENT = 0x1000;
        const HOLD = 0x2000;
        /// Only attach [`Item::pointer`], whose size is the item's, to what `begin` points at.
        const ATTACH = 0x4000;
        /// A returned address is null if nothing matches.
        const NULL_IF_ABSENT = 0x8000;
        /// Part of an earlier item.
        const MEMBER = 1 << 16;
        /// Spans the members that follow it, and whatever lies between them.
        const PARENT = 1 << 17;
        /// [`Item::pointer`] is a lambda's capture of `begin`. With `PRIVATE`, the lambda is private.
        const CAPTURE = 1 << 18;
        /// Stands for a mapper's components, which follow it. It is only translated.
        const MAPPER_ROOT = 1 << 19;
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Item {
    pub begin: usize,
    /// `begin + size` does not overflow.
    pub size: usize,
    /// The address that the program indexes from, or a literal's value.
    pub base: usize,
    /// The address of a pointer whose value is `base`, or 0.
    pub pointer: usize,
    pub flags: MapFlags,
    pub name: SourceText,
}

impl Item {
    #[inline]
    pub fn range(&self) -> Range<usize> {
        self.begin..self.begin + self.size
    }

    #[inline]
    pub fn has(&self, any: MapFlags) -> bool {
        self.flags.intersects(any)
    }

    /// Whether the item stands for mapped bytes of its own.
    #[inline]
    pub(crate) fn has_storage(&self) -> bool {
        const OTHER: MapFlags =
            MapFlags::LITERAL.union(MapFlags::PRIVATE).union(MapFlags::ATTACH).union(MapFlags::MAPPER_ROOT);
        self.size > 0 && !self.has(OTHER)
    }

    /// Whether the mapping table has no bearing on the item.
    #[inline]
    pub(crate) fn is_unmapped(&self) -> bool {
        self.has(MapFlags::LITERAL) || (self.has(MapFlags::PRIVATE) && self.pointer == 0)
    }

    /// Whether this is an `ATTACH` of a mapped pointer, not the initial value of a private one.
    #[inline]
    pub(crate) fn only_attaches(&self) -> bool {
        self.flags & (MapFlags::ATTACH | MapFlags::PRIVATE) == MapFlags::ATTACH
    }
}

/// A strided section in a `target update`. Both sides of the shape have the host's layout.
#[derive(Clone, Debug)]
pub struct Section {
    /// From the first selected byte to just past the last.
    pub extent: Item,
    pub shape: Shape,
}

/// What a construct's clauses name. Reused from construct to construct.
#[derive(Debug, Default)]
pub struct Clauses {
    pub items: Vec<Item>,
    pub sections: Vec<Section>,
    pub is_nowait: bool,
}
