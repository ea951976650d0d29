//! Lets a kernel use data that is already present without taking the table's lock.
//!
//! A thread remembers where the table last found each address. To launch, it lists the entries that
//! it needs in a slot of its own, marks the slot as running, and checks that the table's epoch has not
//! moved. It writes to nothing that other threads read in the ordinary course.
//!
//! The counts that such a kernel owes matter only when one is about to reach zero. The table then
//! recalls its loans: it moves the epoch, and adds the counts of every running slot. Both sides
//! write first and read second, with a fence between, so at least one sees the other.

use std::num::NonZeroU32;
use std::sync::Arc;

use foldhash::HashMap;
use outboard_device::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use outboard_device::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize, fence};

use super::plan::{Found, Plan};
use super::repeat::{Repeat, Repeats};
use super::table::{EntryId, Lifetime, Table};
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

#[inline]
fn pack(id: EntryId) -> u64 {
    u64::from(id.serial.get()) << 32 | u64::from(id.index)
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

/// One thread's side, for one device.
pub struct Loans {
    epochs: Arc<Epochs>,
    slot: Arc<Slot>,
    epoch: u64,
    remembered: HashMap<usize, Remembered>,
    repeats: Repeats,
    /// Counts that a recall added for a launch that then did not borrow.
    overpaid: Vec<EntryId>,
}

/// What is left to do about a kernel's counts when it ends.
#[derive(Debug, PartialEq, Eq)]
pub enum Repayment {
    Nothing,
    Release,
}

/// Items with these flags change the table or the device even when their data is present.
const NEEDS_TABLE: MapFlags = MapFlags::ALWAYS.union(MapFlags::POINTEE).union(MapFlags::HOLD);

#[inline]
fn needs_table(item: &Item) -> bool {
    item.has(NEEDS_TABLE) || (item.has(MapFlags::CAPTURE) && !item.has(MapFlags::PRIVATE))
}

impl Loans {
    /// Starts a kernel on remembered entries, if they cover all its items. That fills `plan.found`.
    #[inline]
    pub fn borrow(&mut self, items: &[Item], plan: &mut Plan) -> bool {
        plan.found.clear();
        let mut borrowed = 0;
        for item in items {
            let mut found = Found::default();
            if needs_table(item) {
                return self.repeat(items, plan);
            }
            if !item.is_unmapped() && !item.only_attaches() {
                let Some(known) = self.remembered.get(&item.begin).filter(|known| self.answers(known, item))
                else {
                    return !self.repeats.is_empty() && self.repeat(items, plan);
                };
                (found.entry, found.shift) = (known.entry, known.shift);
                let is_held = item.counts_if(matches!(known.answers, Answers::AnyUpTo { .. }));
                if let Some(id) = known.entry.filter(|_| is_held) {
                    let Some(place) = self.slot.entries.get(borrowed) else { return false };
                    place.store(pack(id), Relaxed);
                    borrowed += 1;
                }
            }
            plan.found.push(found);
        }
        self.start(borrowed)
    }

    #[inline(never)]
    fn repeat(&mut self, items: &[Item], plan: &mut Plan) -> bool {
        let Epochs { insertions, attachments, .. } = &*self.epochs;
        let is_current = |repeat: &&Repeat| {
            repeat.attachments == attachments.0.load(Relaxed)
                && repeat.insertions.is_none_or(|count| count == insertions.0.load(Relaxed))
        };
        let Some(repeat) = self.repeats.find(items).filter(is_current) else { return false };
        self.slot.entries.iter().zip(&repeat.held).for_each(|(place, &id)| place.store(pack(id), Relaxed));
        repeat.fill(plan);
        let has_started = self.start(repeat.held.len());
        if !has_started {
            plan.batch.ops.clear();
        }
        has_started
    }

    /// Starts on the slot's first entries, unless the loans have been recalled.
    #[inline]
    fn start(&mut self, borrowed: usize) -> bool {
        self.slot.len.store(borrowed, Relaxed);
        self.slot.state.store(BORROWING, Release);
        fence(SeqCst);
        if self.epochs.recalls.0.load(Relaxed) + 1 == self.epoch {
            return true;
        }
        if self.slot.state.swap(IDLE, AcqRel) == COUNTED {
            self.overpaid = self.slot.distinct_entries();
        }
        false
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
        if self.slot.state.swap(IDLE, AcqRel) == BORROWING { Repayment::Nothing } else { Repayment::Release }
    }
}

impl Table {
    pub fn new_borrower(&mut self) -> Loans {
        let entries = std::array::from_fn(|_| AtomicU64::new(0));
        let slot = Arc::new(Slot { state: AtomicU8::new(IDLE), len: AtomicUsize::new(0), entries });
        self.lender.slots.push(Arc::clone(&slot));
        let epochs = Arc::clone(&self.lender.epochs);
        Loans {
            epochs,
            slot,
            epoch: 0,
            remembered: HashMap::default(),
            repeats: Repeats::default(),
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
        if !plan.born.is_empty() || rules.always_attach {
            return;
        }
        let epoch = self.lender.epoch();
        if loans.epoch != epoch || loans.remembered.len() > MOST_REMEMBERED {
            loans.remembered.clear();
            loans.repeats.clear();
            loans.epoch = epoch;
        }
        if items.iter().any(needs_table) {
            return self.repeatable(items, plan).into_iter().for_each(|repeat| loans.repeats.insert(repeat));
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

    /// Lends the entries of a launch whose end only lowers counts.
    #[inline(never)]
    fn repeatable(&mut self, items: &[Item], plan: &Plan) -> Option<Repeat> {
        let copies_back = |item: &Item| item.flags.contains(MapFlags::ALWAYS | MapFlags::FROM);
        let is_unfit = |item: &Item| copies_back(item) || item.has(MapFlags::HOLD | MapFlags::CAPTURE);
        if items.len() > MOST_BORROWED || items.iter().any(is_unfit) {
            return None;
        }
        let (epoch, mut held, mut is_settled) = (self.lender.epoch() as u32, Vec::new(), true);
        for (item, found) in items.iter().zip(&plan.found).filter(|(item, _)| !item.is_unmapped()) {
            if let Some(id) = found.holder {
                // One that was made for the pointer has a count of its own.
                self.live_mut(id).filter(|holder| holder.lifetime != Lifetime::Pointer)?.lent_in = epoch;
            }
            let mut is_whole = false;
            if let Some(id) = found.entry {
                let entry = self.live_mut(id)?;
                entry.lent_in = epoch;
                is_whole = entry.contains(&(item.begin..item.begin + item.size.max(1)));
                held.extend((item.counts(entry) && !held.contains(&id)).then_some(id));
            }
            is_settled &= is_whole && (item.pointer == 0 || found.holder.is_some());
        }
        let Epochs { insertions, attachments, .. } = &*self.lender.epochs;
        let insertions = (!is_settled).then(|| insertions.0.load(Relaxed));
        Some(Repeat::new(items, plan, held, attachments.0.load(Relaxed), insertions))
    }

    /// Ends all loans. Afterwards the counts are true, and no thread starts on what it remembers.
    #[cold]
    pub(super) fn recall_loans(&mut self) {
        self.lender.epochs.recalls.advance();
        fence(SeqCst);
        for index in 0..self.lender.slots.len() {
            let slot = &self.lender.slots[index];
            // A slot that this finds borrowing stays as it is until its owner has had the lock.
            if slot.state.load(Acquire) == BORROWING
                && slot.state.compare_exchange(BORROWING, COUNTED, AcqRel, Acquire).is_ok()
            {
                for id in slot.distinct_entries() {
                    self.live_mut(id)
                        .into_iter()
                        .for_each(|entry| entry.count = entry.count.saturating_add(1));
                }
            }
        }
    }

    pub fn is_kernel_running(&self) -> bool {
        self.lender.slots.iter().any(|slot| slot.state.load(Acquire) != IDLE)
    }
}
