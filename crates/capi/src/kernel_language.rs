//! `kernel<<<grid, block>>>(...)`, as clang emits it under `-foffload-via-llvm`.

use std::cell::RefCell;

use outboard_runtime::{Environment, Error, Item, MapFlags, Region, Request};

use crate::constructs::on_device;
use crate::{array, host_module};

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Dim3([u32; 3]);

type Configuration = (Dim3, Dim3, usize, usize);

thread_local! {
    /// A stack, since a launch's arguments may launch kernels themselves.
    static CONFIGURATIONS: RefCell<Vec<Configuration>> = const { RefCell::new(Vec::new()) };
}

#[unsafe(no_mangle)]
pub extern "C" fn __llvmPushCallConfiguration(
    grid: Dim3,
    block: Dim3,
    shared_bytes: usize,
    stream: usize,
) -> u32 {
    let configuration = (grid, block, shared_bytes, stream);
    CONFIGURATIONS.try_with(|stack| stack.borrow_mut().push(configuration)).is_err().into()
}

/// # Safety
/// Each argument points at room for its value.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __llvmPopCallConfiguration(
    grid: *mut Dim3,
    block: *mut Dim3,
    shared_bytes: *mut usize,
    stream: *mut usize,
) -> u32 {
    let Ok(Some(configuration)) = CONFIGURATIONS.try_with(|stack| stack.borrow_mut().pop()) else { return 1 };
    // SAFETY: passed on from the caller.
    unsafe { (*grid, *block, *shared_bytes, *stream) = configuration };
    0
}

/// The kernel's parameters, laid out as it takes them.
#[repr(C)]
pub struct Parameters {
    bytes: usize,
    data: *const u8,
}

/// # Safety
/// The arguments are those of a launch that clang 20 to 22 emitted.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llvmLaunchKernel(
    token: usize,
    grid: Dim3,
    block: Dim3,
    parameters: &Parameters,
    shared_bytes: usize,
    _stream: usize,
) -> u32 {
    // SAFETY: passed on from the caller.
    let ran = unsafe {
        on_device(None, 0, 0, |construct, workspace| {
            if host_module::clang_version(token) > Some(22) {
                return Err(Error::misuse(
                    "-foffload-via-llvm launches from clang 23 are not supported\nBuild that file with clang 20 to 22.",
                ));
            }
            let literal = |word: &[u8]| Item {
                base: word.iter().rev().fold(0, |value, &byte| value << 8 | usize::from(byte)),
                flags: MapFlags::LITERAL | MapFlags::ARGUMENT,
                ..Item::default()
            };
            workspace.clauses.items.clear();
            workspace
                .clauses
                .items
                .extend(array(parameters.data, parameters.bytes).chunks(size_of::<u64>()).map(literal));
            let region = Region {
                token,
                environment: Environment::Absent {
                    padding: parameters.bytes.wrapping_neg() % size_of::<u64>(),
                },
                request: Request { teams: grid.0, threads: block.0, trip_count: 0, is_exact: true },
                shared_bytes: shared_bytes.try_into().unwrap_or(u32::MAX),
                ..Region::default()
            };
            construct.launch(&region, workspace)
        })
    };
    (!ran).into()
}
