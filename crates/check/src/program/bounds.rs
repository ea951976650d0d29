//! Where the host's own objects begin and end.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use object::{Object, ObjectSymbol, ReadCache, SymbolKind};
use outboard_runtime::event::Kind;
use outboard_runtime::{Item, MapFlags};
use outboard_shadow::PAGE;
use outboard_symbols::{Base, Local};

use super::checker;
use super::host_memory::Reader;
use crate::copies::moved;
use crate::stack::{self, Frame};

const WORD: usize = size_of::<usize>();
/// No thread has more stack than this.
const DEEPEST_STACK: usize = 64 << 30;

pub struct HostObject {
    pub range: Range<usize>,
    pub storage: Storage,
}

pub enum Storage {
    Heap,
    Variable(String),
    /// The range ends where the frame does.
    Frame,
    /// The range ends where readable memory does.
    Pages,
}

/// What has been read from the program's files.
#[derive(Default)]
pub struct Variables {
    /// The size and the name of each of a file's variables, by its address there.
    statics: BTreeMap<PathBuf, BTreeMap<u64, (u64, String)>>,
    /// What is in scope at an address of a file.
    locals: BTreeMap<(PathBuf, u64), Vec<Local>>,
}

fn read_variables(path: &Path) -> Option<BTreeMap<u64, (u64, String)>> {
    let contents = ReadCache::new(std::fs::File::open(path).ok()?);
    let file = object::File::parse(&contents).ok()?;
    let mut symbols: Vec<_> = file
        .symbols()
        .chain(file.dynamic_symbols())
        .filter(|symbol| symbol.kind() == SymbolKind::Data)
        .collect();
    // Of two names for one address, the larger comes last and stays.
    symbols.sort_by_key(ObjectSymbol::size);
    Some(
        symbols
            .iter()
            .filter_map(|symbol| Some((symbol.address(), (symbol.size(), symbol.name().ok()?.into()))))
            .collect(),
    )
}

fn heap_block_before(address: usize) -> Option<Range<usize>> {
    let mut block = [0; 2];
    (checker().watch.heap_block)(address, &mut block).then(|| block[0]..block[1])
}

/// The calling thread's frame that holds this address, and the place of its return address.
fn owner(address: usize) -> Option<(Frame, usize)> {
    address.checked_sub(&raw const address as usize).filter(|&depth| depth < DEEPEST_STACK)?;
    let &[owner, caller] = stack::frames(|frame| frame.bottom > address).last_chunk()?;
    (caller.bottom > address).then_some((owner, caller.bottom - WORD))
}

/// The place and the value of the return address of the calling thread's frame that holds this address.
pub fn frame_of(address: usize) -> Option<(usize, usize)> {
    // SAFETY: the word is on this thread's stack.
    owner(address).map(|(_, place)| (place, unsafe { *(place as *const usize) }))
}

/// For an item that is copied, and that starts in readable memory but does not end there.
fn readable_part(item: &Item) -> Option<HostObject> {
    let mut reader = Reader::default();
    let mut can_read = |address: usize| reader.word(address / WORD * WORD).is_some();
    if !item.has(MapFlags::TO | MapFlags::FROM) || can_read(item.range().end - 1) || !can_read(item.begin) {
        return None;
    }
    let end =
        (item.begin.next_multiple_of(PAGE)..item.range().end).step_by(PAGE).find(|&page| !can_read(page))?;
    Some(HostObject { range: item.begin..end, storage: Storage::Pages })
}

impl Variables {
    pub fn object_at(&mut self, address: usize) -> Option<HostObject> {
        if let Some(range) = heap_block_before(address).filter(|block| block.contains(&address)) {
            return Some(HostObject { range, storage: Storage::Heap });
        }
        let Some((path, offset)) = (checker().surroundings.find_file)(address) else {
            return self.on_stack(address);
        };
        let variables =
            self.statics.entry(path).or_insert_with_key(|path| read_variables(path).unwrap_or_default());
        let (&start, (size, name)) =
            variables.range(..=offset).next_back().filter(|(start, (size, _))| offset < *start + size)?;
        let range = moved(start as usize..(start + size) as usize, offset as usize, address);
        Some(HostObject { range, storage: Storage::Variable(outboard_symbols::demangle(name)) })
    }

    /// For data that its clause gives no name.
    pub fn name_of(&mut self, section: Range<usize>) -> Option<String> {
        let HostObject { range, storage: Storage::Variable(name) } = self.object_at(section.start)? else {
            return None;
        };
        (range == section).then_some(name)
    }

    fn on_stack(&mut self, address: usize) -> Option<HostObject> {
        let (frame, end) = owner(address)?;
        let read = |(path, code): &(PathBuf, u64)| outboard_symbols::locals(path, *code).unwrap_or_default();
        let locals =
            self.locals.entry((checker().surroundings.find_file)(frame.code)?).or_insert_with_key(read);
        let places = locals.iter().map(|local| {
            let base = match local.base {
                Base::FramePointer => frame.frame_pointer,
                Base::StackPointer => frame.bottom,
                Base::CallersStackPointer => end + WORD,
            };
            let start = base.wrapping_add_signed(local.offset as isize);
            (start..start.saturating_add(local.bytes as usize), &local.name)
        });
        // Variables that are not alive together may share a place.
        Some(match places.filter(|(range, _)| range.contains(&address)).max_by_key(|(range, _)| range.end) {
            Some((range, name)) => HostObject { range, storage: Storage::Variable(name.clone()) },
            None => HostObject { range: address..end, storage: Storage::Frame },
        })
    }

    /// The object that the item is meant to be a part of, if it is not.
    pub fn overrun(&mut self, kind: Kind, item: &Item) -> Option<HostObject> {
        const NO_SECTION: MapFlags = MapFlags::LITERAL
            .union(MapFlags::ATTACH)
            .union(MapFlags::MAPPER_ROOT)
            .union(MapFlags::PARENT)
            .union(MapFlags::IMPLICIT);
        // One scalar seldom overruns anything, and is mapped too often to look.
        if item.size == 0
            || (item.size <= WORD && item.begin == item.base)
            || item.has(NO_SECTION)
            || (kind == Kind::ExitData && !item.has(MapFlags::FROM))
        {
            return None;
        }
        // A section that starts just outside the block that its pointer leads to. An update may ignore it.
        let beside = || {
            let block = heap_block_before(item.base)
                .filter(|block| block.contains(&item.base) && kind != Kind::Update)?;
            (block.start.saturating_sub(PAGE)..block.end + WORD)
                .contains(&item.begin)
                .then_some(HostObject { range: block, storage: Storage::Heap })
        };
        let object = self.object_at(item.begin).or_else(beside).or_else(|| readable_part(item))?;
        let is_outside = item.begin < object.range.start || item.range().end > object.range.end;
        Some(object).filter(|object| is_outside && object.is_current())
    }
}

impl HostObject {
    /// Code that is not watched may have freed a block, or made it longer.
    fn is_current(&self) -> bool {
        // SAFETY: the address is, or lately was, that of a block, and so has a header.
        let usable = || unsafe { libc::malloc_usable_size(self.range.start as _) };
        !matches!(self.storage, Storage::Heap)
            || usable() <= self.range.len() + self.range.len() / 4 + 2 * PAGE
    }
}
