//! One thread's buffers and memories, so that a construct neither allocates nor repeats a search.

use std::cell::Cell;
use std::collections::hash_map::Entry;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use foldhash::HashMap;

use crate::context::Context;
use crate::early::Early;
use crate::error::Result;
use crate::item::Clauses;
use crate::mapping::{Loans, Plan};
use crate::modules::LoadedKernel;
use crate::private::Scratch;
use crate::runtime::Runtime;
use crate::stash::Stash;

/// Serves one runtime.
#[derive(Default)]
pub struct Workspace {
    pub clauses: Clauses,
    pub(crate) plan: Plan,
    pub(crate) views: Views,
    pub(crate) early: Early,
}

/// Indexed by device number.
#[derive(Default)]
pub(crate) struct Views(Vec<Option<Box<View>>>);

/// What a thread remembers about one device.
pub(crate) struct View {
    pub loans: Loans,
    pub scratch: Scratch,
    pub stash: Stash,
    pub kernels: Kernels,
}

impl Views {
    #[inline]
    pub fn of(&mut self, context: &Context) -> &mut View {
        if !matches!(self.0.get(context.number()), Some(Some(_))) {
            self.add(context);
        }
        self.0[context.number()].as_mut().expect("just added")
    }

    #[cold]
    fn add(&mut self, context: &Context) {
        self.0.resize_with(self.0.len().max(context.number() + 1), || None);
        let (loans, stash) = (context.memory().table.new_borrower(), Stash::new(context.limits));
        let (scratch, kernels) = Default::default();
        self.0[context.number()] = Some(Box::new(View { loans, scratch, stash, kernels }));
    }
}

#[derive(Default)]
pub(crate) struct Kernels {
    /// By their regions' tokens.
    known: HashMap<usize, Arc<LoadedKernel>>,
    unloads: u64,
}

impl Kernels {
    #[inline]
    pub fn get(&mut self, runtime: &Runtime, context: &Context, token: usize) -> Result<&LoadedKernel> {
        let unloads = context.unloads.load(Ordering::Acquire);
        if self.unloads != unloads {
            self.known.clear();
            self.unloads = unloads;
        }
        Ok(match self.known.entry(token) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(slot) => slot.insert(runtime.find_kernel(context, token)?),
        })
    }
}

/// Workspaces are never dropped, since tables refer to parts of them. Later threads inherit them.
#[expect(clippy::vec_box, reason = "a workspace moves to and from its thread by pointer")]
static UNOWNED: Mutex<Vec<Box<Workspace>>> = Mutex::new(Vec::new());

struct Owned(Cell<Option<Box<Workspace>>>);

impl Drop for Owned {
    fn drop(&mut self) {
        UNOWNED.lock().unwrap().extend(self.0.take());
    }
}

thread_local!(static OWNED: Owned = const { Owned(Cell::new(None)) });

impl Workspace {
    /// Lends the calling thread's workspace, or another if that is in use or the thread is ending.
    #[inline(always)]
    pub fn with<T>(work: impl FnOnce(&mut Self) -> T) -> T {
        let owned = OWNED.try_with(std::ptr::from_ref).ok();
        // SAFETY: a thread's variables are destroyed only after the calls that it is in have returned.
        let owned = owned.map(|owned| unsafe { &(*owned).0 });
        let mut workspace = owned.and_then(Cell::take).unwrap_or_else(Self::adopt);
        let outcome = work(&mut workspace);
        let surplus = match owned {
            Some(owned) => owned.replace(Some(workspace)),
            None => Some(workspace),
        };
        if let Some(surplus) = surplus {
            surplus.disown();
        }
        outcome
    }

    #[cold]
    fn adopt() -> Box<Self> {
        UNOWNED.lock().unwrap().pop().unwrap_or_default()
    }

    #[cold]
    fn disown(self: Box<Self>) {
        UNOWNED.lock().unwrap().push(self);
    }
}
