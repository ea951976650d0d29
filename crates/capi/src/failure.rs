//! What becomes of an error at the C boundary.

use outboard_runtime::event::{Activity, Kind};
use outboard_runtime::report::{self, Origin};
use outboard_runtime::{Clauses, Context, Error, Place, Result, SourceText, is_observed};

use crate::{RUNTIME, ending, host_module, runtime, streams};

/// Prints an error and gives its text. Routines and flang's constructs do not pass their file.
#[cold]
fn tell(origin: Origin, device: Option<&Context>, error: &Error) -> String {
    let place = match origin {
        Origin::Construct(source) if source.location().is_some() => None,
        Origin::Construct(source) => host_module::calling_line(source.line()),
        Origin::Routine(name) => host_module::calling_line(None).map(|line| format!("{line}: {name}")),
    };
    let text = report::describe(place.as_deref().map_or(origin, Origin::Routine), device, error);
    report::message("error", &text);
    text
}

/// Reports an error and ends the program, as a construct has no way to fail.
#[cold]
pub fn fatal(origin: Origin, device: Option<&Context>, error: &Error) -> ! {
    ending::after(|| {
        let message = tell(origin, device, error);
        ending::flush();
        RUNTIME.get().inspect(|runtime| runtime.fail_observers(&message));
        streams::flush();
    })
}

/// A call of one of OpenMP's routines.
#[derive(Clone, Copy)]
pub struct Routine(pub &'static str);

impl Routine {
    /// For a routine that can tell its caller that it failed: reports the error, and gives `None`.
    #[inline(always)]
    pub fn try_on<T>(self, device: i32, work: impl FnOnce(Place<'static>) -> Result<T>) -> Option<T> {
        on(self, device, work).map_err(|(device, error)| tell(Origin::Routine(self.0), device, &error)).ok()
    }

    /// For a routine that cannot.
    #[inline(always)]
    pub fn on<T>(self, device: i32, work: impl FnOnce(Place<'static>) -> Result<T>) -> T {
        on(self, device, work)
            .unwrap_or_else(|(device, error)| fatal(Origin::Routine(self.0), device, &error))
    }

    /// The rest of this call, for a task to run.
    pub fn later(self, device: i32, work: impl FnOnce(Place<'static>) -> Result<()>) -> impl FnOnce() {
        let caller = outboard_runtime::caller();
        move || {
            outboard_runtime::set_caller(caller);
            self.on(device, work)
        }
    }
}

#[inline(always)]
fn on<T>(
    routine: Routine,
    device: i32,
    work: impl FnOnce(Place<'static>) -> Result<T>,
) -> std::result::Result<T, (Option<&'static Context>, Box<Error>)> {
    let place = runtime().place(device.into()).map_err(|error| (None, error))?;
    let outer = is_observed().then(|| begin(routine, place));
    let outcome = work(place);
    outer.into_iter().for_each(|outer| runtime().end(outer));
    outcome.map_err(|error| (place.device(), error))
}

#[cold]
fn begin(routine: Routine, place: Place) -> Option<Activity> {
    let device = place.device().map(Context::number);
    let activity = Activity::new(Kind::Routine(routine.0), device, SourceText::default(), false);
    runtime().begin(activity, &Clauses::default())
}

/// 0 for success, as OpenMP's routines have it.
pub fn status(outcome: Option<()>) -> i32 {
    if outcome.is_some() { 0 } else { -1 }
}
