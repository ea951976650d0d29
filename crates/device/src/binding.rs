//! Declares a driver's C interface once, both to call it and for a test to hold it against the header.

macro_rules! constants {
    ($list:ident: $($name:ident = $value:literal,)*) => {
        $(pub const $name: std::ffi::c_int = $value;)*
        pub const $list: &[(&str, std::ffi::c_int)] = &[$((stringify!($name), $value)),*];
    };
}

/// Makes `Driver`. A function gives a `Status` unless it says otherwise.
macro_rules! functions {
    (@result) => { Status };
    (@result $result:ty) => { $result };
    ($($name:ident($($type:ty),*) $(-> $result:ty)?;)*) => {
        pub struct Driver {
            $(pub $name: unsafe extern "C" fn($($type),*) -> functions!(@result $($result)?),)*
        }

        /// Each function with the sizes of its parameters.
        pub const FUNCTIONS: &[(&str, &[usize])] = &[$((stringify!($name), &[$(size_of::<$type>()),*])),*];
        /// The size of each one's result.
        pub const RESULTS: &[usize] = &[$(size_of::<functions!(@result $($result)?)>()),*];

        impl Driver {
            /// The driver stays loaded for good: it has threads and exit handlers of its own.
            fn load(file: &str, product: &str) -> std::result::Result<&'static Self, String> {
                use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
                // SAFETY: the driver's initialisers are its own concern.
                let library = unsafe { Library::open(Some(file), RTLD_NOW | RTLD_LOCAL) }
                    .map_err(|cause| format!("{product} is not installed ({cause})"))?;
                let lacks = |name| format!("{product} is too old: it lacks {name}; update it");
                let driver = Self {$(
                    // SAFETY: each signature is the one in the driver's header.
                    $name: *unsafe { library.get(stringify!($name).as_bytes()) }.map_err(|_| lacks(stringify!($name)))?,
                )*};
                library.into_raw();
                static DRIVER: std::sync::OnceLock<Driver> = std::sync::OnceLock::new();
                Ok(DRIVER.get_or_init(|| driver))
            }
        }
    };
}

/// Calls the driver, and turns its status into a result that names the call.
macro_rules! call {
    ($driver:expr, $name:ident($($argument:expr),*)) => {
        $driver.check(stringify!($name), ($driver.$name)($($argument),*))
    };
}

pub(crate) use {call, constants, functions};
