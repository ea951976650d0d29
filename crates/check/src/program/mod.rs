//! The program's half of the checker.
//!
//! One lock guards the [`Ledger`], and is held from a look at the bits until the worker has been told. So
//! both sides see all changes in one order.

mod batches;
mod bounds;
mod coherence;
mod device;
mod explain;
mod globals;
mod host_memory;
mod ledger;
mod link;
mod names;
mod observer;
mod reads;

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock};

use outboard_device::Backend;
use outboard_device::cpu::CpuBackend;
use outboard_shadow::watch::{Access, Hooks, Watch};
use outboard_symbols::FindFile;

use crate::folder::Folder;
use ledger::Ledger;

static CHECKER: OnceLock<Checker> = OnceLock::new();
static HOOKS: Hooks = Hooks {
    is_worker: false,
    suspect: reads::suspect,
    fault: reads::fault,
    variable_at: no_variable,
    overrun: no_overrun,
};

/// The host's own accesses are not the checker's to bound.
extern "C" fn no_variable(_: usize, _: &mut [usize; 2]) -> bool {
    false
}

extern "C" fn no_overrun(_: &Access, _: usize) {}

thread_local!(static HOLDS_LEDGER: Cell<bool> = const { Cell::new(false) });

/// What the checker needs from the library around it.
#[derive(Clone, Copy)]
pub struct Surroundings {
    pub find_file: FindFile,
    pub has_unified_memory: fn() -> bool,
}

pub struct Checker {
    folder: Folder,
    watch: &'static Watch,
    surroundings: Surroundings,
    has_workers: AtomicBool,
    is_forked: AtomicBool,
    ledger: Mutex<Ledger>,
}

impl Checker {
    /// From here on, the calling thread is watched.
    pub fn start(folder: Folder, surroundings: Surroundings) -> Result<&'static Self, String> {
        let watch = folder.start_watch(&HOOKS)?;
        let ledger = Mutex::new(Ledger::new(surroundings.find_file));
        let checker = CHECKER.get_or_init(|| Self {
            folder,
            watch,
            surroundings,
            has_workers: false.into(),
            is_forked: false.into(),
            ledger,
        });
        extern "C" fn in_child() {
            self::checker().is_forked.store(self::checker().has_workers.load(Relaxed), Relaxed);
        }
        // SAFETY: the library is never unloaded.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        (watch.follow)();
        Ok(checker)
    }

    /// The same devices, each in a worker.
    pub fn backend(&'static self, cpu: CpuBackend) -> Box<dyn Backend> {
        Box::new(device::Workers { checker: self, cpu })
    }

    /// A child that was forked after a worker started has copies of its parent's records and sockets.
    fn is_forked(&self) -> bool {
        self.is_forked.load(Relaxed)
    }

    /// `None` if nothing is checked in this process, or if this thread holds it already.
    fn ledger(&self) -> Option<Held<'_>> {
        let is_off = HOLDS_LEDGER.get() || self.is_forked() || (self.surroundings.has_unified_memory)();
        (!is_off).then(|| self.hold())
    }

    fn hold(&self) -> Held<'_> {
        HOLDS_LEDGER.set(true);
        Held(Some(self.ledger.lock().unwrap()))
    }
}

fn checker() -> &'static Checker {
    CHECKER.get().expect("`start` comes first")
}

struct Held<'a>(Option<MutexGuard<'a, Ledger>>);

impl Deref for Held<'_> {
    type Target = Ledger;

    fn deref(&self) -> &Ledger {
        self.0.as_ref().expect("it is held until dropped")
    }
}

impl DerefMut for Held<'_> {
    fn deref_mut(&mut self) -> &mut Ledger {
        self.0.as_mut().expect("it is held until dropped")
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.0 = None;
        HOLDS_LEDGER.set(false);
    }
}
