//! The calling thread's stack, and the source lines on it.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::path::{Path, PathBuf};

use outboard_symbols::{FindFile, Location};

use crate::finding::Place;

/// The number that DWARF gives `rbp`.
const FRAME_POINTER: c_int = 6;
const DEEPEST: usize = 256;
const NEARBY: u64 = 32;
/// A fault in one of these is their caller's.
const RUNTIMES: [&str; 10] = [
    "libc.so",
    "libc-2",
    "libm.so",
    "ld-linux",
    "libgcc_s",
    "libstdc++",
    "libc++",
    "libomp",
    "libiomp",
    "liboutboard_watch",
];

#[derive(Clone, Copy)]
pub struct Frame {
    /// An address within the instruction that the frame is at.
    pub code: usize,
    /// Its stack pointer. The frame that it has called keeps its return address just below.
    pub bottom: usize,
    pub frame_pointer: usize,
}

unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int,
        data: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetIPInfo(frame: *mut c_void, is_exact: &mut c_int) -> usize;
    fn _Unwind_GetCFA(frame: *mut c_void) -> usize;
    fn _Unwind_GetGR(frame: *mut c_void, register: c_int) -> usize;
}

/// Innermost first, up to the first that is `last`.
pub fn frames(last: impl Fn(&Frame) -> bool) -> Vec<Frame> {
    type Walk<'a> = (Vec<Frame>, &'a dyn Fn(&Frame) -> bool);
    unsafe extern "C" fn visit(context: *mut c_void, walk: *mut c_void) -> c_int {
        let mut is_exact = 0;
        // SAFETY: the unwinder passes a valid frame, and the pointer given to it below.
        let (code, bottom, (frames, last)) = unsafe {
            (_Unwind_GetIPInfo(context, &mut is_exact), _Unwind_GetCFA(context), &mut *walk.cast::<Walk>())
        };
        // SAFETY: the unwinder knows this register in every frame, since functions must preserve it.
        let frame_pointer = unsafe { _Unwind_GetGR(context, FRAME_POINTER) };
        let frame = Frame { code: code.saturating_sub((is_exact == 0).into()), bottom, frame_pointer };
        frames.push(frame);
        (frames.len() == DEEPEST || last(&frame)).into()
    }
    let mut walk: Walk = (Vec::new(), &last);
    // SAFETY: `visit` gets the pair that it expects.
    unsafe { _Unwind_Backtrace(visit, (&raw mut walk).cast()) };
    walk.0
}

pub struct Locator {
    find_file: FindFile,
    own_file: Option<PathBuf>,
    known: BTreeMap<(PathBuf, u64), Option<Place>>,
}

impl Locator {
    pub fn new(find_file: FindFile) -> Self {
        let own_file = find_file(Self::new as *const () as usize).map(|(path, _)| path);
        Self { find_file, own_file, known: BTreeMap::new() }
    }

    /// `None` unless the code is the program's own.
    pub fn place(&mut self, code: usize) -> Option<Place> {
        let is_runtime = |path: &Path| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            RUNTIMES.iter().any(|runtime| name.starts_with(runtime)) || self.own_file.as_deref() == Some(path)
        };
        let found = (self.find_file)(code).filter(|(path, _)| !is_runtime(path))?;
        let locate = |(path, address): &(PathBuf, u64)| {
            // An instruction that the compiler has merged from several lines has none, so the next one's is taken.
            let line = (0..NEARBY).find_map(|ahead| {
                let is_own = |found: &Location| found.line > 0 && !is_system_header(&found.file);
                outboard_symbols::locate_where(path, address + ahead, is_own).map(|found| (found, ahead > 0))
            });
            match line {
                Some((found, is_nearby)) => Some(Place {
                    is_nearby,
                    file: Some(near(found.file)),
                    line: Some(found.line),
                    function: found.function,
                }),
                None => Some(Place {
                    function: Some(outboard_symbols::function(path, *address)?),
                    ..Place::default()
                }),
            }
        };
        self.known.entry(found).or_insert_with_key(locate).clone()
    }

    /// The innermost frame of the program that has a source line, or else the innermost with a name.
    pub fn culprit(&mut self) -> Option<(usize, Place)> {
        let mut places =
            frames(|_| false).into_iter().filter_map(|frame| Some((frame.code, self.place(frame.code)?)));
        let first = places.next()?;
        Some(if first.1.line.is_some() {
            first
        } else {
            places.find(|(_, place)| place.line.is_some()).unwrap_or(first)
        })
    }
}

fn is_system_header(file: &str) -> bool {
    file.starts_with("/usr/include/") || file.contains("/include/c++/") || file.contains("/lib/clang/")
}

/// A path from the current folder if it is in there, as compilers print it.
pub fn near(file: String) -> String {
    let below = std::env::current_dir()
        .ok()
        .and_then(|folder| Some(Path::new(&file).strip_prefix(folder).ok()?.to_str()?.into()));
    below.unwrap_or(file)
}
