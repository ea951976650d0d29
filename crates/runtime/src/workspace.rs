//! One thread's buffers and memories, so that a construct neither allocates nor repeats a search.

use std::cell::Cell;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use foldhash::HashMap;

use crate::context::Context;
use crate::item::Clauses;
use crate::mapping::{Loans, Plan};
use crate::modules::LoadedKernel;
use crate::private::Scratch;

/// Serves one runtime.
#[derive(Default)]
pub struct Workspace {
    pub clauses: Clauses,
    pub(crate) plan: Plan,
    pub(crate) views: Views,
}

/// Indexed by device number.
#[derive(Default)]
pub(crate) struct Views(Vec<Option<Box<View>>>);

/// What a thread remembers about one device.
pub(crate) struct View {
    pub loans: Loans,
    pub scratch: Scratch,
    /// By their regions' tokens.
    pub kernels: HashMap<usize, Arc<LoadedKernel>>,
    unloads: u64,
}

impl Views {
    #[inline]
    pub fn of(&mut self, context: &Context) -> &mut View {
        if context.number() >= self.0.len() {
            self.0.resize_with(context.number() + 1, || None);
        }
        let view = self.0[context.number()].get_or_insert_with(|| {
            let loans = context.memory().table.new_borrower();
            Box::new(View { loans, scratch: Scratch::default(), kernels: HashMap::default(), unloads: 0 })
        });
        let unloads = context.unloads.load(Ordering::Acquire);
        if view.unloads != unloads {
            view.kernels.clear();
            view.unloads = unloads;
        }
        view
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
