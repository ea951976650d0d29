//! The three ways to start recording: `outboard record`, `LIBOMPTARGET_RECORD`, and a call.

use std::ffi::c_int;
use std::num::NonZeroU64;
use std::path::{self, Path};
use std::sync::OnceLock;

use outboard_record::format::Limits;
use outboard_record::recorder::{Options, Recorder, abandon};
use outboard_runtime::{Error, Settings, report, switch};

use crate::failure::{Routine, status};
use crate::{Setup, runtime};

const USUAL_FOLDER: &str = "outboard-recording";

static RECORDER: OnceLock<Recorder> = OnceLock::new();
/// Whether the settings have every device recorded from its start.
static RECORDS_ALL: OnceLock<()> = OnceLock::new();

#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = {
    extern "C" fn finish() {
        RECORDER.get().into_iter().for_each(Recorder::finish);
    }
    finish
};

fn parsed<T: std::str::FromStr<Err: std::fmt::Display>>(
    settings: &Settings,
    name: &str,
    kind: &str,
) -> Option<T> {
    let text = settings.text(name)?.to_string_lossy();
    Some(
        text.parse().unwrap_or_else(|cause| abandon(format_args!("{name}={text:?} must be {kind}: {cause}"))),
    )
}

fn recorder(settings: &Settings, saves_results: bool) -> &'static Recorder {
    RECORDER.get_or_init(|| {
        if settings.text("OUTBOARD_CHECK").is_some() {
            abandon("a program cannot be checked and recorded at once");
        }
        let folder = settings.text("OUTBOARD_RECORD").map_or(Path::new(USUAL_FOLDER), Path::new);
        let options = Options {
            // The program may change its folder.
            folder: path::absolute(folder)
                .unwrap_or_else(|cause| abandon(format_args!("{}: {cause}", folder.display()))),
            pattern: parsed(settings, "OUTBOARD_RECORD_KERNEL", "a regular expression"),
            ordinal: parsed(settings, "OUTBOARD_RECORD_LAUNCH", "a number from 1").unwrap_or(NonZeroU64::MIN),
            saves_results,
            limits: Limits::of(settings),
        };
        Recorder::new(options, runtime)
    })
}

pub fn install(Setup { settings, backends, .. }: &mut Setup) {
    let is_switched_on = settings.text("LIBOMPTARGET_RECORD").is_some_and(|text| {
        switch(&text.to_string_lossy().to_ascii_lowercase()).unwrap_or_else(|expected| {
            report::warn(format!("LIBOMPTARGET_RECORD={text:?} is ignored: it must be {expected}"));
            false
        })
    });
    if is_switched_on || settings.text("OUTBOARD_RECORD").is_some() {
        let recorder = recorder(settings, true);
        *backends = backends.drain(..).map(|backend| recorder.wrap(backend)).collect();
        RECORDS_ALL.get_or_init(|| ());
    }
}

/// Records a device from now on. Outboard needs no memory set aside, and does not read the arguments
/// after these, which differ between versions of LLVM.
#[unsafe(no_mangle)]
pub extern "C" fn __tgt_activate_record_replay(
    device: i64,
    _bytes: u64,
    _address: usize,
    is_recording: bool,
    saves_results: bool,
) -> c_int {
    let device = device.clamp(i32::MIN.into(), i32::MAX.into()) as i32;
    status(Routine("__tgt_activate_record_replay").try_on(device, |place| {
        if !is_recording {
            return Err(Error::misuse("a program cannot replay\nUse 'outboard replay'."));
        }
        let context =
            place.device().ok_or_else(|| Error::misuse("the host cannot be recorded\nName a device."))?;
        if RECORDS_ALL.get().is_none() {
            recorder(runtime().settings(), saves_results).attach(context);
        }
        Ok(())
    }))
}
