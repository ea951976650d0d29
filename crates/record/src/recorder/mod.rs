//! Records chosen launches from inside the program, by wrapping its devices.

mod arena;
mod capture;
mod choice;
mod gate;
mod live;
mod wrapper;

use std::fmt::Display;
use std::fs::{DirBuilder, File};
use std::io;
use std::num::NonZeroU64;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use choice::Choice;
pub use choice::Pattern;
use outboard_device::{Backend, Device};
use outboard_runtime::report::{self, Origin};
use outboard_runtime::{Context, Error, Runtime};
use wrapper::{RecordingBackend, RecordingDevice};

use crate::format::{EXTENSION, Limits, Writer};

/// How many kernels a message names.
const LISTED: usize = 20;

pub struct Options {
    pub folder: PathBuf,
    pub pattern: Option<Pattern>,
    /// Which launch of each selected kernel is recorded.
    pub ordinal: NonZeroU64,
    pub saves_results: bool,
    pub limits: Limits,
}

struct Output {
    /// A forked child gets a file of its own.
    process: u32,
    writer: Arc<Writer>,
}

pub struct Recorder {
    options: Options,
    choice: Choice,
    runtime: fn() -> &'static Runtime,
    output: Mutex<Option<Output>>,
    process: u32,
}

fn program_name() -> String {
    let path = std::env::current_exe().unwrap_or_default();
    path.file_name().unwrap_or("program".as_ref()).to_string_lossy().into_owned()
}

/// Ends the program, whose run would be in vain.
pub fn abandon(cause: impl Display) -> ! {
    report::error(Origin::Routine("recording"), None, &Error::Misuse(cause.to_string()));
    // SAFETY: a null stream means all of them. Exit handlers might offload, and wait at the gate.
    unsafe {
        libc::fflush(std::ptr::null_mut());
        libc::_exit(1)
    }
}

impl Recorder {
    pub fn new(options: Options, runtime: fn() -> &'static Runtime) -> Self {
        let choice = Choice::new(options.pattern.clone(), options.ordinal);
        Self { options, choice, runtime, output: Mutex::default(), process: std::process::id() }
    }

    /// Gives a back end whose devices are recorded.
    pub fn wrap(&'static self, inner: Box<dyn Backend>) -> Box<dyn Backend> {
        Box::new(RecordingBackend { recorder: self, inner })
    }

    /// Starts to record a device that may be in use already.
    pub fn attach(&'static self, context: &'static Context) {
        let images = (self.runtime)().loaded_images(context);
        context.wrap(|inner| {
            let device = Box::leak(Box::new(RecordingDevice::new(self, inner)));
            for image in images {
                device.note_image(image.module, image.bytes, context.number());
                // A kernel that cannot be looked up is an error only when it is launched.
                image.kernels.iter().for_each(|name| _ = device.kernel(image.module, name));
            }
            device
        });
    }

    /// The file is made for the first launch, so a process that records nothing leaves none.
    fn writer(&self) -> Arc<Writer> {
        let mut output = self.output.lock().unwrap();
        if output.as_ref().is_none_or(|output| output.process != std::process::id()) {
            let folder = self.options.folder.display();
            *output = Some(
                self.create()
                    .unwrap_or_else(|cause| abandon(format_args!("cannot write in {folder}: {cause}"))),
            );
        }
        Arc::clone(&output.as_ref().expect("just made").writer)
    }

    fn create(&self) -> io::Result<Output> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.options.folder)?;
        let (program, process) = (program_name(), std::process::id());
        // Ranks on different machines can have one process number.
        for mark in std::iter::once(String::new()).chain((2..).map(|count| format!("-{count}"))) {
            let path = self.options.folder.join(format!("{program}-{process}{mark}.{EXTENSION}"));
            match File::options().write(true).create_new(true).mode(0o600).open(&path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                file => return Ok(Output { process, writer: Arc::new(Writer::new(file?)?) }),
            }
        }
        unreachable!("the marks do not end")
    }

    /// Empties this process's file, and ends the program. The file stays, so that the recordings of the
    /// job's other processes do not pass for all there is.
    fn fail(&self, cause: impl Display) -> ! {
        let output = self.output.lock().unwrap();
        let own = output.as_ref().filter(|output| output.process == std::process::id());
        own.map(|output| output.writer.discard());
        abandon(format_args!(
            "{cause}\nNothing of this process is kept in {}.",
            self.options.folder.display()
        ))
    }

    /// Says which kernels there were, if none of their launches was chosen.
    pub fn finish(&self) {
        let countdowns = self.choice.countdowns.lock().unwrap();
        if self.output.lock().unwrap().is_some()
            || countdowns.is_empty()
            || self.process != std::process::id()
        {
            return;
        }
        let mut lines = vec!["no launch was chosen for recording. The program's kernels were:".to_owned()];
        lines.extend(countdowns.iter().take(LISTED).map(|(name, countdown)| {
            let title = outboard_symbols::kernel_title(name);
            match countdown.as_ref().map(|left| self.choice.ordinal.get() - left.load(Relaxed)) {
                Some(launches) => format!("{title} (launches: {launches})"),
                None => format!("{title} (not selected)"),
            }
        }));
        lines.extend((countdowns.len() > LISTED).then(|| format!("and {} more", countdowns.len() - LISTED)));
        report::warn(lines.join("\n"));
    }
}
