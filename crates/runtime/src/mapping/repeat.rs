//! Launches that copy or attach although their data is present, remembered whole.
//!
//! flang has every region copy each array's descriptor and attach its data again. While the table has
//! not changed, the same items give the same plan, so a thread can borrow its entries and repeat it.

use foldhash::HashMap;
use outboard_device::Op;

use super::plan::{Found, Plan};
use super::table::EntryId;
use crate::item::Item;

const MOST_REMEMBERED: usize = 1024;

pub(super) struct Repeat {
    items: Vec<Item>,
    found: Vec<Found>,
    ops: Vec<Op>,
    pub held: Vec<EntryId>,
    /// The table's count of changed attachments.
    pub attachments: u64,
    /// Its count of insertions, if a new entry could change an answer.
    pub insertions: Option<u64>,
}

impl Repeat {
    pub fn new(
        items: &[Item],
        plan: &Plan,
        held: Vec<EntryId>,
        attachments: u64,
        insertions: Option<u64>,
    ) -> Self {
        let ops = plan.batch.ops.iter().filter(|op| !matches!(op, Op::Signal(_))).copied().collect();
        Self { items: items.into(), found: plan.found.clone(), ops, held, attachments, insertions }
    }

    #[inline]
    pub fn fill(&self, plan: &mut Plan) {
        plan.found.clone_from(&self.found);
        plan.batch.ops.extend_from_slice(&self.ops);
    }

    #[inline]
    fn suits(&self, items: &[Item]) -> bool {
        let is_same = |(old, new): (&Item, &Item)| {
            let differences = (old.begin ^ new.begin)
                | (old.size ^ new.size)
                | (old.base ^ new.base)
                | (old.pointer ^ new.pointer);
            old.flags == new.flags && (differences == 0 || new.is_unmapped())
        };
        self.items.len() == items.len() && self.items.iter().zip(items).all(is_same)
    }
}

#[derive(Default)]
pub(super) struct Repeats(HashMap<usize, Repeat>);

#[inline]
fn key(items: &[Item]) -> usize {
    let mapped = items.iter().filter(|item| !item.is_unmapped());
    mapped.fold(items.len(), |key, item| key.rotate_left(5) ^ item.begin ^ (item.flags.bits() as usize) << 48)
}

impl Repeats {
    #[inline]
    pub fn find(&self, items: &[Item]) -> Option<&Repeat> {
        self.0.get(&key(items)).filter(|repeat| repeat.suits(items))
    }

    pub fn insert(&mut self, repeat: Repeat) {
        if self.0.len() == MOST_REMEMBERED {
            self.clear();
        }
        self.0.insert(key(&repeat.items), repeat);
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}
