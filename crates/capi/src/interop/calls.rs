//! The calls that compilers and libomp make: OpenMP 5.1's, and 6.0's.

use std::ffi::{c_int, c_void};

use outboard_libomp::{Dependence, Ident};
use outboard_runtime::interop::{Code, Queueing, Wanted};
use outboard_runtime::{Error, Result};

use super::{Action, Directive, NONE, OBJECTS};
use crate::array;
use crate::failure::fatal;

const IMPLICIT: u32 = 1;
const NOWAIT: u32 = 2;

/// # Safety
/// The list has that many dependences.
unsafe fn listed(count: i32, list: *const Dependence) -> Vec<Dependence> {
    // SAFETY: passed on from the caller.
    unsafe { array(list, count.max(0) as usize) }.to_vec()
}

/// # Safety
/// The arguments are a compiler's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_interop_init(
    location: Option<&Ident>,
    _thread: i32,
    object: *mut usize,
    kind: i32,
    device: i32,
    count: i32,
    dependences: *const Dependence,
    nowait: i32,
) {
    const TARGETSYNC: i32 = 2;
    let queueing = if kind == TARGETSYNC { Queueing::Yes } else { Queueing::OnRequest };
    // SAFETY: passed on from the caller.
    unsafe {
        let directive = Directive::new(location, listed(count, dependences), nowait != 0);
        *object = directive.init(device.into(), Wanted { queueing, preferred: &[], owner: None });
    }
}

macro_rules! clauses {
    ($($name:ident, $name60:ident: $action:ident;)*) => {$(
        /// # Safety
        /// The arguments are a compiler's.
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(
            location: Option<&Ident>,
            _thread: i32,
            object: *mut usize,
            _device: i32,
            count: i32,
            dependences: *const Dependence,
            nowait: i32,
        ) {
            // SAFETY: passed on from the caller.
            unsafe {
                Directive::new(location, listed(count, dependences), nowait != 0).act_on(Action::$action, *object);
                if Action::$action == Action::Destroy {
                    *object = NONE;
                }
            }
        }

        /// Gives 0, or -1 for `omp_interop_none`.
        ///
        /// # Safety
        /// The arguments are a compiler's.
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name60(
            location: Option<&Ident>,
            object: usize,
            call: &Call,
            dependences: Option<&Dependences>,
        ) -> c_int {
            // SAFETY: passed on from the caller.
            unsafe { call.directive(location, dependences) }.act_on(Action::$action, object);
            -c_int::from(object == NONE)
        }
    )*};
}

clauses! {
    __tgt_interop_use, __tgt_interop_use60: Use;
    __tgt_interop_destroy, __tgt_interop_release: Destroy;
}

/// One choice of `prefer_type`. Every queue is in order, which suits any flags.
#[repr(C)]
pub struct Preference {
    runtime: i32,
    flags: u32,
    attributes: i64,
}

#[repr(C)]
pub struct Call {
    version: u32,
    flags: u32,
    thread: i32,
}

#[repr(C)]
pub struct Dependences {
    counts: [i32; 2],
    lists: [*const Dependence; 2],
}

impl Call {
    /// # Safety
    /// The lists have their counts of dependences.
    unsafe fn directive(&self, location: Option<&Ident>, dependences: Option<&Dependences>) -> Directive {
        let lists = dependences.into_iter().flat_map(|both| both.counts.into_iter().zip(both.lists));
        // SAFETY: passed on from the caller.
        let dependences = lists.flat_map(|(count, list)| unsafe { listed(count, list) }).collect();
        let directive = Directive::new(location, dependences, self.flags & NOWAIT != 0);
        if self.version != 0 {
            let cause = format!(
                "the compiler used interop version {}\nBuild the program with clang 19 to 23.",
                self.version
            );
            fatal(directive.origin, None, &Error::misuse(cause));
        }
        directive
    }
}

/// # Safety
/// The arguments are a compiler's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_interop_get(
    location: Option<&Ident>,
    kind: i32,
    device: i64,
    count: i32,
    preferences: *const Preference,
    call: &Call,
    dependences: Option<&Dependences>,
) -> usize {
    const TARGETSYNC: i32 = 1;
    // SAFETY: passed on from the caller.
    let (preferences, directive) =
        unsafe { (array(preferences, count.max(0) as usize), call.directive(location, dependences)) };
    let wanted = Wanted {
        queueing: if kind == TARGETSYNC { Queueing::Yes } else { Queueing::No },
        preferred: &preferences.iter().map(|preference| preference.runtime).collect::<Vec<_>>(),
        owner: (call.flags & IMPLICIT != 0).then_some(call.thread),
    };
    directive.init(device, wanted)
}

/// From version 22, libomp calls this as a thread comes to a barrier or a task wait.
#[unsafe(no_mangle)]
pub extern "C" fn __tgt_target_sync(location: Option<&Ident>, thread: i32, _: *mut c_void, _: *mut c_void) {
    for object in OBJECTS.implicit(thread).into_iter().filter(|object| object.is_dirty()) {
        // An earlier turn may await tasks that this thread is about to run. It waits for a task as well.
        Directive::new(location, Vec::new(), object.has_turns()).carry_out(Action::Use, Some(object));
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn ompx_interop_add_completion_callback(
    handle: usize,
    callback: Option<extern "C" fn(usize, usize)>,
    data: usize,
) -> c_int {
    let added: Result<_> = OBJECTS
        .get(handle)
        .map(|object| callback.map(|callback| object.add_callback(move || callback(handle, data))));
    added.ok().flatten().map_or(Code::Other, |()| Code::Success) as c_int
}
