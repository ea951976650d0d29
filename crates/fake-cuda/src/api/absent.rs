//! Names that a loader may insist on finding, and that are not implemented.

use super::{Status, early_call};
use crate::error::Code;

macro_rules! refuse {
    ($reason:literal: $($name:ident),*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> Status {
            early_call(stringify!($name), || Err(Code::NotSupported.because($reason)))
        }
    )*};
}

refuse!("the test driver has no stream-ordered allocator": cuMemAllocAsync, cuMemFreeAsync);

refuse!(
    "this name takes 32-bit addresses and sizes; use the one that ends in _v2":
    cuDeviceTotalMem, cuMemGetInfo, cuMemAlloc, cuMemFree, cuMemAllocHost, cuMemHostGetDevicePointer,
    cuModuleGetGlobal, cuMemcpyHtoD, cuMemcpyDtoH, cuMemcpyHtoDAsync, cuMemcpyDtoHAsync, cuMemcpyDtoDAsync,
    cuMemcpy2DAsync, cuMemcpy3DAsync
);
