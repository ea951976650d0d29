//! The calls that compilers emit for `target` and the data directives.
//!
//! A compiler wraps a `nowait` construct in a task that carries its dependences. Running the construct
//! to its end inside that task is all that is left to do, unless the device is remote.

use std::ffi::c_char;

use outboard_libomp::Ident;
use outboard_runtime::report::Origin;
use outboard_runtime::{
    Construct, Context, Environment, Error, Fallback, Place, Region, Request, Result, SourceText, Workspace,
};

use crate::failure::fatal;
use crate::maps::{Mapper, Maps};
use crate::remote::overlap;
use crate::{libomp, regions, runtime};

const DEFAULT_DEVICE: i64 = -1;
const RAN_ON_DEVICE: i32 = 0;
const RUN_ON_HOST: i32 = -1;
const NO_TEAMS: i32 = -1;
const NOWAIT: u64 = 0x1;
const FALLBACK_SHIFT: u32 = 2;
const COOPERATIVE: u64 = 0x10;
const EXACT: u64 = 0x40;

#[repr(C)]
pub struct LaunchRecord {
    version: u32,
    count: u32,
    maps: Maps,
    trip_count: u64,
    flags: u64,
    teams: [u32; 3],
    threads: [u32; 3],
    shared_bytes: u32,
}

/// Runs a construct, unless its device is the host. An error ends the program. Only a region has a token.
///
/// # Safety
/// `work` gives the construct only clauses that a compiler made.
#[inline(always)]
pub unsafe fn on_device(
    location: Option<&Ident>,
    token: usize,
    device: i64,
    work: impl FnOnce(Construct<'static>, &mut Workspace) -> Result<()>,
) -> bool {
    // SAFETY: a location's text is a constant of the calling module.
    let source =
        location.map_or_else(SourceText::default, |location| unsafe { SourceText::new(location.source) });
    let runtime = runtime();
    let number = if device == DEFAULT_DEVICE { (libomp().omp_get_default_device)().into() } else { device };
    let Place::Device(context) =
        runtime.place_construct(number).unwrap_or_else(|error| fail(source, token, None, &error))
    else {
        return false;
    };
    // SAFETY: passed on from the caller.
    let construct = unsafe { Construct::new(runtime, context, source) };
    let outcome = construct.and_then(|construct| {
        Workspace::with(
            #[inline(always)]
            |workspace| work(construct, workspace),
        )
    });
    outcome.unwrap_or_else(|error| fail(source, token, Some(context), &error));
    true
}

#[cold]
#[inline(never)]
fn fail(source: SourceText, token: usize, device: Option<&Context>, error: &Error) -> ! {
    fatal(Origin::Construct(runtime().region_source(source, token)), device, error)
}

fn address(location: Option<&Ident>) -> usize {
    location.map_or(0, |location| std::ptr::from_ref(location) as usize)
}

/// # Safety
/// The arguments are a compiler's.
pub unsafe extern "C" fn __tgt_target_kernel(
    location: Option<&Ident>,
    device: i64,
    teams: i32,
    _threads: i32,
    token: usize,
    record: &LaunchRecord,
) -> i32 {
    let launch = |construct: Construct<'static>, workspace: &mut Workspace| {
        if !matches!(record.version, 3 | 5) {
            return Err(unknown_version(record.version));
        }
        let region = Region {
            token,
            environment: if record.version == 5 { Environment::Last } else { Environment::First },
            request: Request {
                teams: if teams == NO_TEAMS { [1; 3] } else { record.teams },
                threads: record.threads,
                trip_count: record.trip_count,
                is_exact: record.flags & EXACT != 0,
            },
            shared_bytes: record.shared_bytes,
            fallback: match record.flags >> FALLBACK_SHIFT & 0b11 {
                1 => Fallback::Null,
                2 => Fallback::GlobalMemory,
                _ => Fallback::Abort,
            },
            is_cooperative: record.flags & COOPERATIVE != 0,
            is_nowait: record.flags & NOWAIT != 0,
        };
        // SAFETY: passed on from the caller.
        unsafe {
            record.maps.decode(record.count as usize, true, address(location), &mut workspace.clauses)?
        };
        if region.is_nowait && construct.context().info().is_remote() {
            return overlap::run(construct, workspace, move |construct, workspace| {
                construct.launch(&region, workspace)
            });
        }
        construct.launch(&region, workspace)
    };
    // SAFETY: passed on from the caller.
    if unsafe { on_device(location, token, device, launch) } { RAN_ON_DEVICE } else { RUN_ON_HOST }
}

#[cold]
fn unknown_version(version: u32) -> Box<Error> {
    Error::misuse(format!(
        "the compiler used launch version {version}\nBuild the program with clang 19 to 23."
    ))
}

#[derive(Clone, Copy, PartialEq)]
enum Directive {
    Enter,
    Exit,
    Update,
}

impl Directive {
    #[inline(always)]
    fn run(self, construct: Construct, workspace: &mut Workspace, returned: impl FnMut(u64)) -> Result<()> {
        match self {
            Self::Enter => construct.enter_data(workspace, returned),
            Self::Exit => construct.exit_data(workspace),
            Self::Update => construct.update(workspace),
        }
    }
}

/// # Safety
/// The arguments are a compiler's.
#[inline(always)]
unsafe fn data(
    directive: Directive,
    is_nowait: bool,
    location: Option<&Ident>,
    mut device: i64,
    count: usize,
    maps: &Maps,
) {
    // SAFETY: passed on from the caller.
    unsafe {
        // A data region ends on the device that it began on, even if the default has changed.
        if device == DEFAULT_DEVICE && !is_nowait {
            device = (libomp().omp_get_default_device)().into();
            match directive {
                Directive::Enter => regions::begin(maps, count, device),
                Directive::Exit => device = regions::end(maps, count, device),
                Directive::Update => {}
            }
        }
        on_device(
            location,
            0,
            device,
            #[inline(always)]
            |construct, workspace| {
                maps.decode(count, directive == Directive::Enter, address(location), &mut workspace.clauses)?;
                workspace.clauses.is_nowait = is_nowait;
                if is_nowait && construct.context().info().is_remote() {
                    return overlap::run(construct, workspace, move |construct, workspace| {
                        directive.run(construct, workspace, drop)
                    });
                }
                let mut bases = maps.returned(count);
                directive.run(construct, workspace, |address| {
                    bases.next().into_iter().for_each(|base| *base = address as usize);
                })
            },
        );
    }
}

/// The `nowait` calls have four more arguments, for dependences, which compilers leave empty.
macro_rules! data_calls {
    ($($name:ident: $directive:ident $is_nowait:literal,)*) => {$(
        /// # Safety
        /// The arguments are a compiler's.
        pub unsafe extern "C" fn $name(
            location: Option<&Ident>,
            device: i64,
            count: u32,
            bases: *mut usize,
            begins: *const usize,
            sizes: *const i64,
            types: *const u64,
            names: *const *const c_char,
            mappers: *const Option<Mapper>,
        ) {
            let maps = Maps { bases, begins, sizes, types, names, mappers };
            // SAFETY: passed on from the caller.
            unsafe { data(Directive::$directive, $is_nowait, location, device, count as usize, &maps) }
        }
    )*};
}

data_calls! {
    __tgt_target_data_begin_mapper: Enter false,
    __tgt_target_data_begin_nowait_mapper: Enter true,
    __tgt_target_data_end_mapper: Exit false,
    __tgt_target_data_end_nowait_mapper: Exit true,
    __tgt_target_data_update_mapper: Update false,
    __tgt_target_data_update_nowait_mapper: Update true,
}
