//! The host OpenMP runtime, libomp, found in the running process.
//!
//! Outboard does not link it: the program chose a libomp, and a second one would abort.

use std::ffi::{CStr, c_int, c_void};
use std::sync::OnceLock;

/// The source location record that most `__kmpc_` calls take.
#[repr(C)]
pub struct Ident {
    reserved: [i32; 4],
    /// `;file;function;line;column;;`
    pub source: *const std::ffi::c_char,
}

// SAFETY: an `Ident` and its text are constants.
unsafe impl Sync for Ident {}

/// The location of calls that Outboard makes on its own behalf.
pub static OWN_LOCATION: Ident =
    Ident { reserved: [0, 2, 0, 0], source: c";outboard;outboard;0;0;;".as_ptr() };

/// The head of an explicit task.
#[repr(C)]
pub struct Task {
    pub shareds: *mut c_void,
    routine: Option<TaskEntry>,
    part: i32,
    compiler_data: [usize; 2],
}

pub type TaskEntry = unsafe extern "C" fn(thread: i32, task: *mut Task) -> i32;

/// One item of a `depend` clause.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Dependence {
    pub address: usize,
    pub length: usize,
    pub kind: u8,
}

impl Dependence {
    pub fn in_out(address: usize) -> Self {
        Self { address, length: 1, kind: 0b11 }
    }
}

macro_rules! functions {
    ($($name:ident: $signature:ty,)*) => {
        /// The calls that Outboard makes, under libomp's own names.
        pub struct Libomp {
            handle: usize,
            $(pub $name: $signature,)*
        }

        impl Libomp {
            fn resolve(handle: usize) -> Result<Self, String> {
                Ok(Self {
                    handle,
                    $($name: {
                        let name = CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes())
                            .expect("one terminator");
                        let address = symbol(handle, name)
                            .ok_or_else(|| format!("the loaded libomp lacks {}", stringify!($name)))?;
                        // SAFETY: the signature is the one that libomp declares for this name.
                        unsafe { std::mem::transmute::<usize, $signature>(address) }
                    },)*
                })
            }
        }
    };
}

functions! {
    omp_get_default_device: extern "C" fn() -> c_int,
    omp_set_default_device: extern "C" fn(c_int),
    omp_get_level: extern "C" fn() -> c_int,
    omp_get_active_level: extern "C" fn() -> c_int,
    omp_get_ancestor_thread_num: extern "C" fn(c_int) -> c_int,
    omp_get_team_size: extern "C" fn(c_int) -> c_int,
    omp_get_max_threads: extern "C" fn() -> c_int,
    omp_set_num_threads: extern "C" fn(c_int),
    kmp_get_stacksize_s: extern "C" fn() -> usize,
    omp_get_thread_num: extern "C" fn() -> c_int,
    omp_get_num_threads: extern "C" fn() -> c_int,
    omp_get_max_teams: extern "C" fn() -> c_int,
    omp_get_teams_thread_limit: extern "C" fn() -> c_int,
    omp_set_num_teams: extern "C" fn(c_int),
    omp_set_teams_thread_limit: extern "C" fn(c_int),
    omp_get_thread_limit: extern "C" fn() -> c_int,
    omp_get_max_active_levels: extern "C" fn() -> c_int,
    omp_set_max_active_levels: extern "C" fn(c_int),
    omp_aligned_alloc: unsafe extern "C" fn(usize, usize, usize) -> *mut c_void,
    omp_realloc: unsafe extern "C" fn(*mut c_void, usize, usize, usize) -> *mut c_void,
    omp_free: unsafe extern "C" fn(*mut c_void, usize),
    __kmpc_get_target_offload: extern "C" fn() -> c_int,
    __kmpc_global_thread_num: extern "C" fn(&Ident) -> i32,
    __kmpc_barrier: extern "C" fn(&Ident, i32),
    __kmpc_set_thread_limit: extern "C" fn(&Ident, i32, i32),
    __kmpc_fork_call: unsafe extern "C" fn(&Ident, i32, extern "C" fn(), ...),
    __kmpc_serialized_parallel: unsafe extern "C" fn(&Ident, i32),
    __kmpc_end_serialized_parallel: unsafe extern "C" fn(&Ident, i32),
    __kmpc_push_num_threads: unsafe extern "C" fn(&Ident, i32, i32),
    __kmpc_push_num_teams: unsafe extern "C" fn(&Ident, i32, i32, i32),
    __kmpc_omp_target_task_alloc: unsafe extern "C" fn(&Ident, i32, i32, usize, usize, TaskEntry, i64) -> *mut Task,
    __kmpc_omp_wait_deps: unsafe extern "C" fn(&Ident, i32, i32, *mut Dependence, i32, *mut Dependence),
    __kmpc_omp_task_with_deps:
        unsafe extern "C" fn(&Ident, i32, *mut Task, i32, *mut Dependence, i32, *mut Dependence) -> i32,
}

static LIBOMP: OnceLock<Libomp> = OnceLock::new();

impl Libomp {
    /// Finds libomp, without starting it.
    #[inline]
    pub fn find() -> Result<&'static Self, String> {
        LIBOMP.get().map_or_else(Self::open, Ok)
    }

    #[cold]
    fn open() -> Result<&'static Self, String> {
        // Resolved before the cell is entered: a thread that waits for it may hold the loader's lock.
        let found = Self::resolve(pin()?)?;
        Ok(LIBOMP.get_or_init(|| found))
    }

    /// The address of any other function of this libomp.
    pub fn address(&self, name: &CStr) -> Option<usize> {
        symbol(self.handle, name)
    }
}

fn symbol(handle: usize, name: &CStr) -> Option<usize> {
    // SAFETY: the handle is `RTLD_DEFAULT` or comes from `pin`, and is never closed.
    let address = unsafe { libc::dlsym(handle as *mut c_void, name.as_ptr()) };
    (!address.is_null()).then_some(address as usize)
}

/// Opens the libomp in use so that it stays. A program linked with `--as-needed` may have none yet.
fn pin() -> Result<usize, String> {
    let mut path = c"libomp.so.5".as_ptr();
    // SAFETY: `dladdr` fills the record it is given, whose path lives as long as the library.
    let handle = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        if let Some(address) = symbol(libc::RTLD_DEFAULT as usize, c"__kmpc_get_target_offload")
            && libc::dladdr(address as *const c_void, &mut info) != 0
        {
            path = info.dli_fname;
        }
        libc::dlopen(path, libc::RTLD_LAZY | libc::RTLD_GLOBAL)
    };
    match handle as usize {
        0 => Err("LLVM's host OpenMP runtime, libomp.so.5, is not loaded and was not found".into()),
        handle => Ok(handle),
    }
}
