//! Interop objects: a device's handles for other libraries, and a queue whose work is ordered with tasks.

mod object;
mod property;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, RwLock};
use std::time::{Duration, Instant};

pub use object::{Object, Queueing, Turn};
pub use property::{Code, Property, Value};

use crate::context::Context;
use crate::error::{Error, Result};
use crate::report::{self, Origin};
use crate::runtime::Runtime;

/// How long the program's exit waits for the dependences of a `nowait` directive.
const PATIENCE_AT_EXIT: Duration = Duration::from_secs(2);
/// Handles look like no pointer, and are never used twice, so that a stale one is caught.
const FIRST_HANDLE: usize = 0x1_0b00_0000_0001;

pub struct Wanted<'a> {
    pub queueing: Queueing,
    /// OpenMP's numbers of foreign runtimes, the best first.
    pub preferred: &'a [i32],
    /// The thread that keeps the object for reuse, if it is an implicit one.
    pub owner: Option<i32>,
}

struct Live {
    objects: BTreeMap<usize, Arc<Object>>,
    next: usize,
}

/// All objects of a process.
pub struct Objects {
    live: RwLock<Live>,
    has_implicit: AtomicBool,
}

impl Default for Objects {
    fn default() -> Self {
        Self::new()
    }
}

impl Objects {
    pub const fn new() -> Self {
        let live = RwLock::new(Live { objects: BTreeMap::new(), next: FIRST_HANDLE });
        Self { live, has_implicit: AtomicBool::new(false) }
    }

    pub fn obtain(
        &self,
        runtime: &'static Runtime,
        context: &'static Context,
        Wanted { queueing, preferred, owner }: Wanted,
    ) -> Result<Arc<Object>> {
        let natives = context.with_room(|| context.device.natives())?;
        let with_number = |&number: &i32| natives.iter().find(|native| native.runtime.number == number);
        let native = preferred.iter().find_map(with_number).or(natives.first()).copied();
        let suits = |object: &Arc<Object>| {
            std::ptr::eq(object.context, context)
                && object.queueing == queueing
                && object.native.map(|own| own.runtime) == native.map(|native| native.runtime)
        };
        let kept = owner.and_then(|thread| self.implicit(thread).into_iter().find(suits));
        let object = kept.unwrap_or_else(|| {
            let mut live = self.live.write().unwrap();
            let handle = live.next;
            live.next += 1;
            self.has_implicit.fetch_or(owner.is_some(), Relaxed);
            let object = Object::new(handle, runtime, context, native, queueing, owner);
            Arc::clone(live.objects.entry(handle).or_insert(Arc::new(object)))
        });
        object.hand_out()?;
        Ok(object)
    }

    pub fn get(&self, handle: usize) -> Result<Arc<Object>> {
        self.live.read().unwrap().objects.get(&handle).cloned().ok_or_else(|| {
            Error::misuse(format!(
                "{handle:#x} is not a live interop object\n\
                 Initialise it with 'interop init', and use no copy of it after 'interop destroy'."
            ))
        })
    }

    /// Ends an object whose work is complete. An implicit one stays for its thread's next request.
    pub fn release(&self, object: &Object) {
        if object.owner.is_none() {
            let removed = self.live.write().unwrap().objects.remove(&object.handle);
            drop(removed);
        }
    }

    /// The implicit objects of a thread.
    #[inline]
    pub fn implicit(&self, thread: i32) -> Vec<Arc<Object>> {
        if self.has_implicit.load(Relaxed) {
            self.all(|object| object.owner == Some(thread))
        } else {
            Vec::new()
        }
    }

    fn all(&self, keeps: impl Fn(&Object) -> bool) -> Vec<Arc<Object>> {
        self.live.read().unwrap().objects.values().filter(|object| keeps(object)).cloned().collect()
    }

    /// Completes the work and runs the callbacks of every object, as the program ends.
    pub fn flush(&self) {
        let mut since = Instant::now();
        while !self.all(Object::has_turns).is_empty() && since.elapsed() < PATIENCE_AT_EXIT {
            if !self.all(Object::is_in_turn).is_empty() {
                since = Instant::now();
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        for object in self.all(|_| true) {
            let flushed = match object.has_turns() {
                true => Err(Error::misuse(
                    "an 'interop nowait' still awaits its dependences, so later foreign work never ran\n\
                     Wait for all tasks, with 'taskwait', before the program ends.",
                )),
                false => object.synchronize(),
            };
            flushed.unwrap_or_else(|error| {
                report::error(Origin::Routine("at exit"), Some(object.context), &error)
            });
        }
    }

    /// Releases every object, when the program's own destructors have run.
    pub fn clear(&self) {
        let objects = std::mem::take(&mut self.live.write().unwrap().objects);
        // The driver may have shut down by now, and then no work is left to wait for.
        objects.values().filter(|object| !object.has_turns()).for_each(|object| _ = object.synchronize());
    }
}
