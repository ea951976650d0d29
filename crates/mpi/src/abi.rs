//! MPI's two binary interfaces: Open MPI's, and the one that MPICH shares with its descendants.

use std::ffi::{OsStr, c_int, c_void};
use std::thread;
use std::time::{Duration, Instant};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

const QUIET_BEFORE_THE_END: Duration = Duration::from_millis(100);

/// A pointer in Open MPI and an `int` in MPICH, which on x86-64 is the low half of the same place.
pub type Handle = usize;

/// Room for either's `MPI_Status`.
#[derive(Default)]
#[repr(C, align(8))]
pub struct Status(pub [c_int; 6]);

/// The values in which the two differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Abi {
    pub any_source: c_int,
    /// The indices of `MPI_SOURCE` and `MPI_TAG` in a status.
    pub source_field: usize,
    pub tag_field: usize,
}

impl Abi {
    pub const OPEN_MPI: Self = Self { any_source: -1, source_field: 0, tag_field: 1 };
    pub const MPICH: Self = Self { any_source: -2, source_field: 2, tag_field: 3 };
    pub const MPICH_WORLD: Handle = 0x4400_0000;
    pub const MPICH_BYTE: Handle = 0x4c00_010d;
    pub const ANY_TAG: c_int = -1;
    pub const THREAD_SERIALIZED: c_int = 2;
    pub const STATUS_BYTES: usize = size_of::<Status>();
}

macro_rules! functions {
    ($($name:ident($($argument:ty),*);)*) => {
        #[expect(non_snake_case, reason = "they are MPI's names")]
        pub struct Mpi {
            pub abi: Abi,
            pub world: Handle,
            pub byte: Handle,
            $(pub $name: unsafe extern "C" fn($($argument),*) -> c_int,)*
        }

        impl Mpi {
            /// # Safety
            /// The library is an MPI, and stays loaded.
            unsafe fn resolve(library: &Library, abi: Abi, world: Handle, byte: Handle) -> Result<Self, libloading::Error> {
                // SAFETY: the signatures are the standard's.
                Ok(Self { abi, world, byte, $($name: *unsafe { library.get(stringify!($name).as_bytes()) }?,)* })
            }
        }
    };
}

functions! {
    MPI_Init_thread(*mut c_int, *mut c_void, c_int, &mut c_int);
    MPI_Finalize();
    MPI_Comm_rank(Handle, &mut c_int);
    MPI_Comm_size(Handle, &mut c_int);
    MPI_Comm_idup(Handle, *mut Handle, &mut Handle);
    MPI_Iallgather(*const u8, c_int, Handle, *mut u8, c_int, Handle, Handle, &mut Handle);
    MPI_Ibarrier(Handle, &mut Handle);
    MPI_Isend(*const u8, c_int, Handle, c_int, c_int, Handle, &mut Handle);
    MPI_Irecv(*mut u8, c_int, Handle, c_int, c_int, Handle, &mut Handle);
    MPI_Test(&mut Handle, &mut c_int, &mut Status);
    MPI_Cancel(&mut Handle);
    MPI_Get_count(&Status, Handle, &mut c_int);
}

impl Mpi {
    pub fn open(name: &OsStr) -> Result<Self, String> {
        // SAFETY: it is the MPI that the user chose. Its plug-ins look for its names among the global ones.
        let library = unsafe { Library::open(Some(name), RTLD_NOW | RTLD_GLOBAL) };
        let library = &*Box::leak(Box::new(library.map_err(|cause| cause.to_string())?));
        let address = |name: &str| {
            // SAFETY: only the address is taken.
            Some(unsafe { library.get::<*const u8>(name.as_bytes()) }.ok()?.into_raw() as Handle)
        };
        let (abi, (world, byte)) = match address("ompi_mpi_comm_world").zip(address("ompi_mpi_byte")) {
            Some(handles) => (Abi::OPEN_MPI, handles),
            // MPICH's header names this function, so every library with its interface has it.
            None if address("MPIR_Dup_fn").is_some() => (Abi::MPICH, (Abi::MPICH_WORLD, Abi::MPICH_BYTE)),
            None => return Err(format!("{} has neither Open MPI's interface nor MPICH's", name.display())),
        };
        // SAFETY: it has been recognised, and is leaked.
        unsafe { Self::resolve(library, abi, world, byte) }.map_err(|cause| cause.to_string())
    }

    /// Waits for a request without keeping a core busy. False if that takes longer than the limit.
    ///
    /// # Safety
    /// As for [`Self::test`].
    pub unsafe fn meet(&self, mut request: Handle, limit: Duration) -> bool {
        let start = Instant::now();
        // SAFETY: passed on from the caller.
        while unsafe { self.test(&mut request) }.is_none() {
            if start.elapsed() > limit {
                return false;
            }
            thread::sleep((start.elapsed() / 64).min(Duration::from_millis(1)));
        }
        true
    }

    /// # Safety
    /// MPI is not called again, and no other thread is in it.
    pub unsafe fn finalize(&self) {
        let mut request = 0;
        // SAFETY: passed on from the caller.
        unsafe {
            // MPICH over UCX's TCP hangs if a rank answers another's closing before it has begun its own.
            if self.abi == Abi::MPICH {
                (self.MPI_Ibarrier)(self.world, &mut request);
                self.meet(request, Duration::MAX);
                thread::sleep(QUIET_BEFORE_THE_END);
            }
            (self.MPI_Finalize)();
        }
    }

    /// The status of a request, if it is now complete.
    ///
    /// # Safety
    /// The request is live, and no other thread is in MPI.
    pub unsafe fn test(&self, request: &mut Handle) -> Option<Status> {
        let (mut is_complete, mut status) = Default::default();
        // SAFETY: passed on from the caller.
        unsafe { (self.MPI_Test)(request, &mut is_complete, &mut status) };
        (is_complete != 0).then_some(status)
    }
}
