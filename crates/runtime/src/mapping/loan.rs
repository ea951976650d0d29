//! Lets a kernel use data that is already present without taking the table's lock.
//!
//! A thread remembers where the table last found each address. To launch, it lists the entries that
//! it needs in a slot of its own, marks the slot as running, and checks that the table's epoch has not
//! moved. It writes to nothing that other threads read in the ordinary course.
//!
//! The counts that such a kernel owes matter only when one is about to reach zero. The table then
//! recalls its loans: it moves the epoch, and adds the counts of every running slot. Both sides
//! write first and read second, in sequential consistency, so at least one sees the other.
//!
//! flang has every region copy each array's descriptor and attach its data again. So a thread also
//! remembers which pointers are attached already, and which ranges hold none.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize};

use foldhash::HashMap;
use outboard_device::Route;

use super::plan::{Found, Plan};
use super::table::{EntryId, Lifetime, POINTER, Table};
use crate::item::{Item, MapFlags};

const MOST_BORROWED: usize = 256;
const MOST_REMEMBERED: usize = 8192;

const IDLE: u8 = 0;
/// In a kernel whose counts are in the table.
const COUNTED: u8 = 1;
/// In a kernel whose counts are not.
const BORROWING: u8 = 2;

#[derive(Default)]
#[repr(align(64))]
struct Counter(AtomicU64);

impl Counter {
    /// Only the holder of the table's lock counts.
    #[inline]
    fn advance(&self) {
        self.0.store(self.0.load(Relaxed) + 1, Relaxed);
    }
}

#[derive(Default)]
struct Epochs {
    recalls: Counter,
    /// A new entry can change the answer for an address that no entry holds.
    insertions: Counter,
    attachments: Counter,
}

#[repr(align(64))]
struct Slot {
    state: AtomicU8,
    len: AtomicUsize,
    entries: [AtomicU64; MOST_BORROWED],
}

impl Slot {
    fn distinct_entries(&self) -> Vec<EntryId> {
        let unpack = |packed: &AtomicU64| {
            let packed = packed.load(Relaxed);
            Some(EntryId { index: packed as u32, serial: NonZeroU32::new((packed >> 32) as u32)? })
        };
        let mut entries: Vec<EntryId> =
            self.entries[..self.len.load(Relaxed)].iter().filter_map(unpack).collect();
        entries.sort_unstable();
        entries.dedup();
        entries
    }
}

/// The table's side.
#[derive(Default)]
pub(super) struct Lender {
    epochs: Arc<Epochs>,
    slots: Vec<Arc<Slot>>,
}

impl Lender {
    /// Epochs count from 1, so that 0 can mean "never lent".
    #[inline]
    fn epoch(&self) -> u64 {
        self.epochs.recalls.0.load(Relaxed) + 1
    }

    #[inline]
    pub fn is_current(&self, lent_in: u32) -> bool {
        // A false match after a wrap costs one needless recall.
        lent_in == self.epoch() as u32
    }

    #[inline]
    pub fn note_insertion(&self) {
        self.epochs.insertions.advance();
    }

    #[inline]
    pub fn note_attachment(&self) {
        self.epochs.attachments.advance();
    }
}

#[derive(Clone, Copy)]
struct Remembered {
    entry: Option<EntryId>,
    shift: u64,
    answers: Answers,
}

/// Which items that begin at the remembered address have this answer.
#[derive(Clone, Copy)]
enum Answers {
    AnyUpTo {
        size: usize,
    },
    /// For an item that no entry holds whole.
    Same {
        size: usize,
        flags: MapFlags,
        insertions: u64,
    },
}

/// What a thread knows of attached pointers. It holds while the table's count of changes is `as_of`.
#[derive(Default)]
struct Pointers {
    as_of: u64,
    /// Each pointer's device value, or `None` if it has the host's.
    values: HashMap<usize, Option<u64>>,
    /// The lengths of ranges that hold no attached pointer, by their starts.
    gaps: HashMap<usize, usize>,
}

/// One thread's side, for one device.
pub struct Loans {
    epochs: Arc<Epochs>,
    slot: Arc<Slot>,
    epoch: u64,
    remembered: HashMap<usize, Remembered>,
    pointers: Pointers,
    /// Counts that a recall added for a launch that then did not borrow.
    overpaid: Vec<EntryId>,
}

/// What is left to do about a kernel's counts when it ends.
#[derive(Debug, PartialEq, Eq)]
pub enum Repayment {
    Nothing,
    Release,
}

/// Items with these flags may change the device even when their data is present.
const REFRESHES: MapFlags = MapFlags::ALWAYS.union(MapFlags::POINTEE);
const NEEDS_TABLE: MapFlags = MapFlags::HOLD.union(MapFlags::CAPTURE);

#[inline]
fn needs_table(item: &Item) -> bool {
    const NOT_A_PLAIN_COPY: MapFlags = MapFlags::FROM.union(MapFlags::ATTACH);
    item.has(MapFlags::HOLD)
        || (item.has(MapFlags::CAPTURE) && !item.has(MapFlags::PRIVATE))
        || (item.has(MapFlags::ALWAYS) && item.has(NOT_A_PLAIN_COPY))
        || (item.has(MapFlags::POINTEE) && item.has(MapFlags::PRIVATE | MapFlags::ATTACH))
}

#[inline]
fn copies_always(item: &Item) -> bool {
    item.flags.contains(MapFlags::ALWAYS | MapFlags::TO) && item.has_storage()
}

impl Loans {
    /// Starts a kernel on remembered entries, if they cover all its items. That fills `plan.found`.
    #[inline]
    pub fn borrow(&mut self, items: &[Item], plan: &mut Plan) -> bool {
        let is_borrowed = self.try_borrow(items, plan);
        if !is_borrowed {
            plan.batch.ops.clear();
        }
        is_borrowed
    }

    #[inline]
    fn try_borrow(&mut self, items: &[Item], plan: &mut Plan) -> bool {
        plan.found.clear();
        let mut borrowed = 0;
        for item in items {
            let mut found = Found::default();
            if item.has(REFRESHES | NEEDS_TABLE) && needs_table(item) {
                return false;
            }
            if !item.is_unmapped() && !item.only_attaches() {
                let Some(known) = self.remembered.get(&item.begin).filter(|known| self.answers(known, item))
                else {
                    return false;
                };
                (found.entry, found.shift) = (known.entry, known.shift);
                if item.has(REFRESHES) && !self.refresh(item, known, plan) {
                    return false;
                }
                let is_held = item.counts_if(matches!(known.answers, Answers::AnyUpTo { .. }));
                if let Some(id) = known.entry.filter(|_| is_held) {
                    let Some(place) = self.slot.entries.get(borrowed) else { return false };
                    place.store(u64::from(id.serial.get()) << 32 | u64::from(id.index), Relaxed);
                    borrowed += 1;
                }
            }
            plan.found.push(found);
        }
        self.slot.len.store(borrowed, Relaxed);
        self.slot.state.store(BORROWING, SeqCst);
        if self.epochs.recalls.0.load(SeqCst) + 1 == self.epoch {
            return true;
        }
        if self.slot.state.swap(IDLE, SeqCst) == COUNTED {
            self.overpaid = self.slot.distinct_entries();
        }
        false
    }

    /// Plans an item's copy, or checks that its pointer is attached. False if that takes the table.
    #[inline]
    fn refresh(&self, item: &Item, known: &Remembered, plan: &mut Plan) -> bool {
        let Pointers { as_of, values, gaps } = &self.pointers;
        let translate = |host: usize| (host as u64).wrapping_add(known.shift);
        if *as_of != self.epochs.attachments.0.load(Relaxed)
            || (item.has(MapFlags::POINTEE)
                && values.get(&item.pointer) != Some(&known.entry.map(|_| translate(item.base))))
        {
            return false;
        }
        if copies_always(item) {
            if !matches!(known.answers, Answers::AnyUpTo { .. }) || gaps.get(&item.begin) < Some(&item.size) {
                return false;
            }
            plan.batch.copy(Route::HostToDevice, translate(item.begin), item.begin as u64, item.size);
        }
        true
    }

    #[inline]
    fn answers(&self, known: &Remembered, item: &Item) -> bool {
        match known.answers {
            Answers::AnyUpTo { size } => item.size <= size,
            Answers::Same { size, flags, insertions } => {
                (size, flags) == (item.size, item.flags)
                    && insertions == self.epochs.insertions.0.load(Relaxed)
            }
        }
    }

    /// Ends the kernel that `borrow` or [`Table::lend`] started.
    #[inline]
    pub fn end(&mut self) -> Repayment {
        if self.slot.state.swap(IDLE, SeqCst) == BORROWING { Repayment::Nothing } else { Repayment::Release }
    }
}

impl Table {
    pub fn new_borrower(&mut self) -> Loans {
        let entries = [const { AtomicU64::new(0) }; MOST_BORROWED];
        let slot = Arc::new(Slot { state: AtomicU8::new(IDLE), len: AtomicUsize::new(0), entries });
        self.lender.slots.push(Arc::clone(&slot));
        let epochs = Arc::clone(&self.lender.epochs);
        Loans {
            epochs,
            slot,
            epoch: 0,
            remembered: HashMap::default(),
            pointers: Pointers::default(),
            overpaid: Vec::new(),
        }
    }

    /// Starts a kernel whose entry has been planned, and remembers its items if they were all present.
    pub fn lend(&mut self, loans: &mut Loans, items: &[Item], rules: super::Rules, plan: &Plan) {
        for id in loans.overpaid.drain(..) {
            // `claim` has counted the entry again, so this never unmaps it.
            if let Some(entry) = self.live_mut(id).filter(|entry| entry.count > 1) {
                entry.count -= 1;
            }
        }
        loans.slot.state.store(COUNTED, Relaxed);
        if !plan.born.is_empty() || rules.always_attach || items.iter().any(needs_table) {
            return;
        }
        let epoch = self.lender.epoch();
        if loans.epoch != epoch || loans.remembered.len() > MOST_REMEMBERED {
            loans.remembered.clear();
            loans.pointers.as_of = u64::MAX;
            loans.epoch = epoch;
        }
        if items.iter().any(|item| item.has(REFRESHES)) {
            self.remember_pointers(&mut loans.pointers, items, plan);
        }
        let insertions = self.lender.epochs.insertions.0.load(Relaxed);
        for (item, found) in items.iter().zip(&plan.found) {
            if item.is_unmapped() || item.only_attaches() {
                continue;
            }
            let mut answers = Answers::Same { size: item.size, flags: item.flags, insertions };
            if let Some(id) = found.entry {
                let Some(entry) = self.live_mut(id) else { continue };
                entry.lent_in = epoch as u32;
                if entry.contains(&(item.begin..item.begin + item.size.max(1))) {
                    answers = Answers::AnyUpTo { size: entry.end - item.begin };
                }
            }
            loans
                .remembered
                .insert(item.begin, Remembered { entry: found.entry, shift: found.shift, answers });
        }
    }

    #[inline(never)]
    fn remember_pointers(&mut self, pointers: &mut Pointers, items: &[Item], plan: &Plan) {
        let (as_of, epoch) = (self.lender.epochs.attachments.0.load(Relaxed), self.lender.epoch());
        if pointers.as_of != as_of || pointers.values.len() > MOST_REMEMBERED {
            pointers.values.clear();
            pointers.gaps.clear();
            pointers.as_of = as_of;
        }
        for (item, found) in items.iter().zip(&plan.found) {
            let first_pointer = |from| self.attachments.above(from).next();
            if copies_always(item) {
                let end = first_pointer(item.begin.saturating_sub(POINTER)).map_or(usize::MAX, |(at, _)| at);
                pointers.gaps.insert(item.begin, end.saturating_sub(item.begin));
            }
            if !item.has(MapFlags::POINTEE) {
                continue;
            }
            let attached =
                first_pointer(item.pointer.saturating_sub(1)).filter(|&(at, _)| at == item.pointer);
            // A holder made for the pointer is counted, and an image's is written even if nothing is attached.
            let is_settled = |lifetime| {
                lifetime != Lifetime::Pointer && (attached.is_some() || lifetime != Lifetime::Image)
            };
            if let Some(holder) =
                found.holder.and_then(|id| self.live_mut(id)).filter(|it| is_settled(it.lifetime))
            {
                holder.lent_in = epoch as u32;
                pointers.values.insert(item.pointer, attached.map(|(_, value)| value));
            }
        }
    }

    /// Ends all loans. Afterwards the counts are true, and no thread starts on what it remembers.
    #[cold]
    pub(super) fn recall_loans(&mut self) {
        self.lender.epochs.recalls.0.fetch_add(1, SeqCst);
        for index in 0..self.lender.slots.len() {
            let slot = &self.lender.slots[index];
            // A slot that this finds borrowing stays as it is until its owner has had the lock.
            if slot.state.load(SeqCst) == BORROWING
                && slot.state.compare_exchange(BORROWING, COUNTED, SeqCst, SeqCst).is_ok()
            {
                for id in slot.distinct_entries() {
                    self.live_mut(id).into_iter().for_each(|entry| entry.count += 1);
                }
            }
        }
    }

    pub fn is_kernel_running(&self) -> bool {
        self.lender.slots.iter().any(|slot| slot.state.load(SeqCst) != IDLE)
    }
}
