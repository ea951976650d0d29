//! libomp's own versions of functions that a kernel's are bound away from.

/// Defines, for each name, a function that gives libomp's function of that name.
macro_rules! originals {
    ($($name:ident: $signature:ty,)*) => {$(
        #[inline]
        fn $name() -> $signature {
            use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
            static ADDRESS: AtomicUsize = AtomicUsize::new(0);
            if ADDRESS.load(Relaxed) == 0 {
                ADDRESS.store($crate::cpu::guest::original::find(stringify!($name)), Relaxed);
            }
            // SAFETY: the signature is the one that libomp declares for this name.
            unsafe { std::mem::transmute::<usize, $signature>(ADDRESS.load(Relaxed)) }
        }
    )*

        /// Looks them all up now. A kernel's threads must not: the one that waits for them may hold the
        /// dynamic loader's lock.
        pub fn find_originals() {
            $($name();)*
        }
    };
}
pub(super) use originals;

#[cold]
pub fn find(name: &str) -> usize {
    let name = std::ffi::CString::new(name).expect("an identifier");
    super::region::libomp().address(&name).expect("every libomp has it")
}
