//! Turns a construct's parallel arrays into items. Mappers expand here.

use std::ffi::{c_char, c_void};
use std::ops::Range;

use outboard_runtime::{Clauses, Data, Error, Item, MapFlags, Result, Section, SourceText, strided};

use crate::host_module;

const FLAG_BITS: u64 = 0xffff;
const NON_CONTIGUOUS: u64 = 1 << 44;
const MEMBER_OF_SHIFT: u32 = 48;
/// No address, and so no size, reaches this.
const ADDRESS_LIMIT: usize = 1 << 57;

pub type Mapper = unsafe extern "C" fn(*mut c_void, usize, usize, i64, u64, *const c_char);

/// The arrays, in the order in which both the data calls and the launch record give them.
#[repr(C)]
pub struct Maps {
    pub bases: *mut usize,
    pub begins: *const usize,
    pub sizes: *const i64,
    pub types: *const u64,
    /// May be null.
    pub names: *const *const c_char,
    /// May be null.
    pub mappers: *const Option<Mapper>,
}

/// One position of the arrays, or one component from a mapper.
#[derive(Clone, Copy)]
struct Raw {
    base: usize,
    begin: usize,
    size: i64,
    bits: u64,
    name: *const c_char,
}

impl Raw {
    /// Pointers are followed only when `enters`: later, `use_device_ptr` may have replaced the base.
    #[inline(always)]
    unsafe fn item(self, enters: bool) -> Result<Item> {
        let mut flags = MapFlags::from_bits_retain((self.bits & FLAG_BITS) as u32);
        flags.set(MapFlags::MEMBER, self.bits >> MEMBER_OF_SHIFT != 0);
        // SAFETY: names are the compiler's constants.
        let name = unsafe { SourceText::new(self.name) };
        let mut item =
            Item { begin: self.begin, size: self.size as usize, base: self.base, pointer: 0, flags, name };
        if item.has(MapFlags::POINTEE | MapFlags::ATTACH) {
            item.pointer = self.base;
            if item.has(MapFlags::LITERAL) {
                (item.base, item.size, item.flags) = (self.begin, 0, MapFlags::CAPTURE);
            } else if enters {
                // SAFETY: the base of such an item is the address of one of the program's pointers.
                item.base = unsafe { (self.base as *const usize).read_unaligned() };
            }
        }
        // The rest of a narrow literal's word is uninitialised, and Valgrind would report a branch on it.
        if !item.has(MapFlags::LITERAL) && (item.size | item.begin) >= ADDRESS_LIMIT && item.size != 0 {
            return Err(self.bad_size(name));
        }
        Ok(item)
    }

    #[cold]
    fn bad_size(self, name: SourceText) -> Box<Error> {
        Box::new(Error::BadSize { item: Data::new(name, self.begin..self.begin), size: self.size })
    }
}

impl Maps {
    /// # Safety
    /// The arrays hold `count` values each, as a compiler fills them.
    #[inline(always)]
    pub unsafe fn decode(
        &self,
        count: usize,
        enters: bool,
        caller: usize,
        clauses: &mut Clauses,
    ) -> Result<()> {
        clauses.items.clear();
        clauses.sections.clear();
        for index in 0..count {
            // SAFETY: passed on from the caller.
            unsafe {
                let raw = Raw {
                    base: *self.bases.add(index),
                    begin: *self.begins.add(index),
                    size: *self.sizes.add(index),
                    bits: *self.types.add(index),
                    name: if self.names.is_null() { std::ptr::null() } else { *self.names.add(index) },
                };
                let mapper = if self.mappers.is_null() { None } else { *self.mappers.add(index) };
                if raw.bits & NON_CONTIGUOUS != 0 {
                    add_section(raw, mapper, caller, clauses)?;
                    continue;
                }
                let mut item = raw.item(enters)?;
                if raw.bits >> MEMBER_OF_SHIFT != 0 {
                    self.relate(&mut item, raw.bits, &mut clauses.items);
                }
                match mapper {
                    Some(mapper) if !item.has(MapFlags::PRIVATE) => {
                        expand(mapper, raw, item, enters, &mut clauses.items)?
                    }
                    _ => clauses.items.push(item),
                }
            }
        }
        Ok(())
    }

    /// Notes what a member and its parent need to know of each other.
    #[inline]
    unsafe fn relate(&self, member: &mut Item, bits: u64, earlier: &mut [Item]) {
        if member.has(MapFlags::CAPTURE) {
            // SAFETY: a capture's parent is an earlier position of the arrays.
            let parent = unsafe { *self.types.add((bits >> MEMBER_OF_SHIFT) as usize - 1) };
            member.flags |= MapFlags::from_bits_retain(parent as u32) & MapFlags::PRIVATE;
        } else if let Some(parent) =
            earlier.last_mut().filter(|last| !last.has(MapFlags::MEMBER | MapFlags::TO | MapFlags::FROM))
        {
            parent.flags |= MapFlags::PARENT;
        }
    }

    /// The positions whose base the program wants replaced by a device address.
    ///
    /// # Safety
    /// As for [`Maps::decode`].
    #[inline]
    pub unsafe fn returned(&self, count: usize) -> impl Iterator<Item = *mut usize> {
        // SAFETY: passed on from the caller.
        let wanted = move |&index: &usize| unsafe { *self.types.add(index) } & u64::from(MapFlags::RETURNED.bits()) != 0;
        (0..count).filter(wanted).map(|index| self.bases.wrapping_add(index))
    }
}

unsafe fn add_section(raw: Raw, mapper: Option<Mapper>, caller: usize, clauses: &mut Clauses) -> Result<()> {
    let whole = Raw {
        begin: raw.base,
        size: 0,
        bits: raw.bits & FLAG_BITS & !u64::from(MapFlags::POINTEE.bits()),
        ..raw
    };
    // SAFETY: passed on from `decode`. A strided item's `begin` points at its records.
    unsafe {
        let mut extent = whole.item(false)?;
        if raw.bits & u64::from(MapFlags::POINTEE.bits()) != 0 {
            extent.begin = (raw.base as *const usize).read_unaligned();
        }
        let records = |index: usize| (raw.begin as *const strided::Record).add(index).read_unaligned();
        let layout = strided::decode(
            records,
            raw.size as u64,
            || extent.name.name(),
            || host_module::clang_version(caller) > Some(22),
        );
        let placed = layout.and_then(|(offset, shape)| {
            let begin = extent.begin.checked_add(offset)?;
            (begin.checked_add(shape.to_extent())? < ADDRESS_LIMIT).then_some((begin, shape))
        });
        let (begin, shape) = placed.ok_or_else(|| Error::BadSection((&extent).into()))?;
        (extent.begin, extent.size) = (begin, shape.to_extent());
        let Some(mapper) = mapper else {
            clauses.sections.push(Section { extent, shape });
            return Ok(());
        };
        let mut outcome = Ok(());
        shape.for_each(0, |offset, _| {
            let run = Raw { begin: begin + offset, size: shape.run() as i64, ..whole };
            if outcome.is_ok() {
                outcome =
                    run.item(false).and_then(|item| expand(mapper, run, item, false, &mut clauses.items));
            }
        });
        outcome
    }
}

/// What a mapper's calls add to.
pub struct Expansion<'a> {
    items: &'a mut Vec<Item>,
    components: i64,
    /// The index of the last array or struct that only allocates, and of the last part of it.
    whole: Option<usize>,
    run: Option<usize>,
    root: Range<usize>,
    root_flags: MapFlags,
    enters: bool,
    outcome: Result<()>,
}

/// Adds the item, and after it the components that its mapper gives.
#[inline(never)]
unsafe fn expand(mapper: Mapper, raw: Raw, item: Item, enters: bool, items: &mut Vec<Item>) -> Result<()> {
    items.push(Item { flags: item.flags | MapFlags::MAPPER_ROOT, ..item });
    let (root, root_flags) = (item.range(), item.flags);
    let mut expansion =
        Expansion { items, components: 0, whole: None, run: None, root, root_flags, enters, outcome: Ok(()) };
    // SAFETY: the mapper gets its own item, and hands the first argument back to the two calls below.
    unsafe { mapper((&raw mut expansion).cast(), raw.base, raw.begin, raw.size, raw.bits, raw.name) };
    expansion.outcome
}

/// # Safety
/// Only a mapper calls it, with the handle that it was given.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_push_mapper_component(
    expansion: &mut Expansion,
    base: usize,
    begin: usize,
    size: i64,
    bits: u64,
    name: *const c_char,
) {
    // SAFETY: passed on from the caller.
    let mut item = match unsafe { Raw { base, begin, size, bits, name }.item(expansion.enters) } {
        Ok(item) => item,
        Err(error) => return expansion.outcome = Err(error),
    };
    // Compilers drop the clause's modifiers on the way, and mark whole arrays as implicit.
    let mut inherited = MapFlags::ALWAYS | MapFlags::DELETE | MapFlags::CLOSE | MapFlags::HOLD;
    inherited.set(MapFlags::PRESENT, item.size > 0);
    inherited.set(MapFlags::IMPLICIT, expansion.root.contains(&item.begin));
    item.flags -= MapFlags::ARGUMENT | MapFlags::RETURNED | MapFlags::IMPLICIT;
    item.flags |= expansion.root_flags & inherited;
    expansion.add(item);
}

impl Expansion<'_> {
    /// Most components only repeat or extend an earlier one, and are folded into it.
    #[inline]
    fn add(&mut self, item: Item) {
        self.components += 1;
        let kind = |item: &Item| item.flags - MapFlags::MEMBER;
        let moves = item.has(MapFlags::TO | MapFlags::FROM);
        let lies_in = |whole: &Item| whole.begin <= item.begin && item.range().end <= whole.range().end;
        let whole = self
            .whole
            .map(|whole| &self.items[whole])
            .filter(|whole| item.pointer == 0 && item.size > 0 && lies_in(whole));
        if !moves && whole.is_some_and(|whole| whole.flags.contains(kind(&item))) {
            return;
        }
        let is_part = whole.is_some();
        match self.run.map(|run| &mut self.items[run]) {
            Some(run) if is_part && run.range().end == item.begin && kind(run) == kind(&item) => {
                return run.size += item.size;
            }
            _ if is_part => self.run = Some(self.items.len()),
            _ if item.size > 0 && !moves => (self.whole, self.run) = (Some(self.items.len()), None),
            _ => {}
        }
        self.items.push(item);
    }
}

/// A mapper derives `MEMBER_OF` from this. That field overflows on long lists, so only whether it is
/// set is used.
#[unsafe(no_mangle)]
pub extern "C" fn __tgt_mapper_num_components(expansion: &Expansion) -> i64 {
    expansion.components
}
