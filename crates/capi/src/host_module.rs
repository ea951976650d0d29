//! What the dynamic loader knows about the program's executable and shared libraries.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::LazyLock;

use outboard_runtime::HostModule;

use crate::{array, runtime};

/// Calls `read` for the module whose memory holds `address`, while the loader keeps it in place.
fn with_module<T>(address: usize, read: impl FnOnce(&libc::dl_phdr_info, Range<usize>) -> T) -> Option<T> {
    type Visit<'a> = &'a mut dyn FnMut(&libc::dl_phdr_info) -> bool;
    unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, closure: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid record, and the pointer given to it below.
        unsafe { (*closure.cast::<Visit>())(&*info).into() }
    }
    let (mut read, mut outcome) = (Some(read), None);
    let mut closure: Visit = &mut |info| {
        let loaded = segments(info, libc::PT_LOAD);
        let memory = loaded.reduce(|all, next| all.start.min(next.start)..all.end.max(next.end));
        outcome = memory
            .filter(|memory| memory.contains(&address))
            .and_then(|memory| Some(read.take()?(info, memory)));
        outcome.is_some()
    };
    // SAFETY: `visit` gets the closure that it expects.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut closure).cast()) };
    outcome
}

fn segments(info: &libc::dl_phdr_info, kind: u32) -> impl Iterator<Item = Range<usize>> {
    // SAFETY: the loader's record gives the module's program headers.
    let headers = unsafe { array(info.dlpi_phdr, info.dlpi_phnum.into()) };
    headers.iter().filter(move |header| header.p_type == kind).map(|header| {
        let start = info.dlpi_addr.wrapping_add(header.p_vaddr) as usize;
        start..start + header.p_memsz as usize
    })
}

pub fn containing(address: usize) -> HostModule {
    let module = with_module(address, |info, memory| {
        // SAFETY: the loader's names are C strings.
        let path = unsafe { CStr::from_ptr(info.dlpi_name) }.to_string_lossy().into_owned();
        let is_executable = path.is_empty();
        let program = || std::env::args_os().next().unwrap_or_default().to_string_lossy().into_owned();
        HostModule { path: if is_executable { program() } else { path }, memory, is_executable }
    });
    module.unwrap_or_else(|| HostModule { path: "a module made at run time".into(), ..HostModule::default() })
}

/// The file that holds an address, and the address within that file.
pub fn find_file(address: usize) -> Option<(PathBuf, u64)> {
    static PROGRAM: LazyLock<Option<PathBuf>> = LazyLock::new(|| std::env::current_exe().ok());
    let (name, bias) = with_module(address, |info, _| {
        // SAFETY: the loader's names are C strings.
        (OsStr::from_bytes(unsafe { CStr::from_ptr(info.dlpi_name) }.to_bytes()).to_owned(), info.dlpi_addr)
    })?;
    let file = if name.is_empty() { PROGRAM.clone()? } else { name.into() };
    Some((file, (address as u64).wrapping_sub(bias)))
}

/// The major version of the clang that built the module at `address`, if anything tells.
pub fn clang_version(address: usize) -> Option<u32> {
    runtime().clang_version_at(address).or_else(|| needed_runtime_version(address))
}

/// The major version in the name by which the module at `address` asks for this library.
fn needed_runtime_version(address: usize) -> Option<u32> {
    const NEEDED: usize = 1;
    const STRING_TABLE: usize = 5;
    with_module(address, |info, _| {
        let dynamic = segments(info, libc::PT_DYNAMIC).next()?;
        // SAFETY: the dynamic segment is an array of tags and values, which ends with tag 0.
        let tags =
            unsafe { array(dynamic.start as *const [usize; 2], dynamic.len() / size_of::<[usize; 2]>()) };
        let values = |wanted| {
            tags.iter()
                .take_while(|[tag, _]| *tag != 0)
                .filter(move |[tag, _]| *tag == wanted)
                .map(|pair| pair[1])
        };
        let strings = values(STRING_TABLE).next()?;
        values(NEEDED).find_map(|offset| {
            // SAFETY: the loader has relocated the table's address, and has read this very name.
            let name = unsafe { CStr::from_ptr((strings + offset) as _) }.to_str().ok()?;
            name.strip_prefix("libomptarget.so.")?.split('.').next()?.parse().ok()
        })
    })?
}

unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int,
        data: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetRegionStart(frame: *mut c_void) -> usize;
}

/// The source line from which the program has called this library, if its debug information tells.
/// `known` is the line's number, if there is a better source for that.
pub fn calling_line(known: Option<u32>) -> Option<String> {
    let mut frames = [std::ptr::null_mut(); 32];
    // SAFETY: the call fills in at most that many return addresses.
    let count = unsafe { libc::backtrace(frames.as_mut_ptr(), frames.len() as c_int) };
    let own = containing(calling_line as *const () as usize).memory;
    let caller =
        frames[..count as usize].iter().map(|&frame| frame as usize).find(|frame| !own.contains(frame))?;
    let (file, address) = find_file(caller - 1)?;
    let found = outboard_symbols::locate(&file, address)?;
    Some(format!("{}:{}", found.file, known.unwrap_or(found.line)))
}

/// Whether this thread is inside `exit`. A library unregisters in the same way at `dlclose` and at
/// exit, and only the call stack tells the two apart.
pub fn is_exiting() -> bool {
    unsafe extern "C" fn visit(frame: *mut c_void, sought: *mut c_void) -> c_int {
        // SAFETY: the unwinder passes a valid frame, and the pointer given to it below.
        unsafe {
            let (function, found) = &mut *sought.cast::<(usize, bool)>();
            *found |= _Unwind_GetRegionStart(frame) == *function;
        }
        0
    }
    // SAFETY: `visit` gets the pair that it expects.
    unsafe {
        let mut sought = (libc::dlsym(libc::RTLD_NEXT, c"exit".as_ptr()) as usize, false);
        _Unwind_Backtrace(visit, (&raw mut sought).cast());
        sought.1
    }
}
