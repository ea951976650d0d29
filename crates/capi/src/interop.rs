//! The `interop` directive.
//!
//! The directive stands for an empty task that comes after its dependences and after the foreign work
//! so far. Without `nowait` the caller waits for both; with it, a real task does.

mod calls;
mod queries;

use std::sync::{Arc, OnceLock};

use outboard_libomp::{Dependence, Ident};
use outboard_runtime::interop::{Object, Objects, Wanted};
use outboard_runtime::report::Origin;
use outboard_runtime::{Error, SourceText};

use crate::failure::fatal;
use crate::{libomp, runtime, tasks};

const NONE: usize = 0;
const DEFAULT_DEVICE: i64 = -1;

static OBJECTS: Objects = Objects::new();

/// The process that made the objects. A forked child must leave them alone.
static OWNER: OnceLock<u32> = OnceLock::new();

fn owned_objects() -> Option<&'static Objects> {
    OWNER.get().filter(|&&owner| owner == std::process::id()).map(|_| &OBJECTS)
}

/// The dynamic loader runs this after the destructors of every module that depends on the library.
#[used]
#[unsafe(link_section = ".fini_array")]
static RELEASE_AT_EXIT: extern "C" fn() = {
    extern "C" fn release() {
        owned_objects().into_iter().for_each(Objects::clear);
    }
    release
};

/// To be called once a driver is open, so that this exit handler runs before the driver's own.
fn flush_at_exit() {
    extern "C" fn flush() {
        owned_objects().into_iter().for_each(Objects::flush);
    }
    if OWNER.set(std::process::id()).is_ok() {
        // SAFETY: the library is never unloaded.
        unsafe { libc::atexit(flush) };
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Init,
    Use,
    Destroy,
}

/// One clause of a directive.
struct Directive {
    origin: Origin<'static>,
    dependences: Vec<Dependence>,
    is_nowait: bool,
}

impl Directive {
    fn new(location: Option<&Ident>, dependences: Vec<Dependence>, is_nowait: bool) -> Self {
        // SAFETY: a location's text is a constant of the calling module.
        let source = location.map(|location| unsafe { SourceText::new(location.source) });
        Self { origin: Origin::Construct(source.unwrap_or_default()), dependences, is_nowait }
    }

    fn init(self, device: i64, wanted: Wanted) -> usize {
        let origin = self.origin;
        let number =
            if device == DEFAULT_DEVICE { (libomp().omp_get_default_device)().into() } else { device };
        let place = runtime().place_construct(number).unwrap_or_else(|error| fatal(origin, None, &error));
        let object = place.device().map(|context| {
            let obtained = OBJECTS.obtain(runtime(), context, wanted);
            flush_at_exit();
            obtained.unwrap_or_else(|error| fatal(origin, Some(context), &error))
        });
        let handle = object.as_ref().map_or(NONE, |object| object.handle);
        self.carry_out(Action::Init, object);
        handle
    }

    fn act_on(self, action: Action, handle: usize) {
        let object = (handle != NONE).then(|| OBJECTS.get(handle)).transpose();
        let object = object.unwrap_or_else(|error| fatal(self.origin, None, &error));
        self.carry_out(action, object);
    }

    fn carry_out(mut self, action: Action, object: Option<Arc<Object>>) {
        let origin = self.origin;
        let Some(object) = object else {
            return match self.is_nowait {
                true => tasks::spawn_after(self.dependences, || ()),
                false => tasks::wait_for(self.dependences),
            };
        };
        if action == Action::Init && self.dependences.is_empty() {
            return;
        }
        let context = object.context;
        let fail = move |error: Box<Error>| -> ! { fatal(origin, Some(context), &error) };
        let holds = action != Action::Destroy && !self.dependences.is_empty();
        // Turns follow each other as tasks, so that none takes up a thread while it awaits an earlier one.
        if self.is_nowait || object.has_turns() {
            self.dependences.push(Dependence::in_out(Arc::as_ptr(&object) as usize));
        }
        let turn = self.is_nowait.then(|| object.take_turn(holds).unwrap_or_else(|error| fail(error)));
        let finish = move || {
            let outcome = match turn {
                Some(turn) => turn.complete(),
                None if action == Action::Init => Ok(()),
                None => object.synchronize(),
            };
            outcome.unwrap_or_else(|error| fail(error));
            if action == Action::Destroy {
                OBJECTS.release(&object);
            }
        };
        if self.is_nowait {
            tasks::spawn_after(self.dependences, finish);
        } else {
            tasks::wait_for(self.dependences);
            finish();
        }
    }
}
