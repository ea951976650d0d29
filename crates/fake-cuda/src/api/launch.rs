//! Kernel launches.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use outboard_gpusim::host::print;
use outboard_gpusim::scheduler::Class;
use outboard_gpusim::{Execution, Kernel, Launch};

use super::{Status, detailed_call};
use crate::driver::{Driver, Handle};
use crate::error::{Code, Result};
use crate::gpu::{MAX_BLOCK, MAX_GRID, MULTIPROCESSORS};
use crate::program::Function;

const EXTRA_END: usize = 0;
const EXTRA_BUFFER: usize = 1;
const EXTRA_BUFFER_SIZE: usize = 2;

struct Request {
    function: Handle,
    grid: [u32; 3],
    block: [u32; 3],
    shared: u32,
    stream: Handle,
    /// One pointer for each parameter, or null.
    parameters: *const *const u8,
    /// Keys and values, or null.
    extra: *const usize,
    cooperative: bool,
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { stream, shared, .. } = self;
        let [grid, block] = [self.grid, self.block].map(|[x, y, z]| format!("{x},{y},{z}"));
        let function = Driver::get().and_then(|driver| driver.functions.peek(self.function));
        let kernel = function.as_ref().map_or("?", |(_, function)| &function.kernel.name);
        write!(f, " stream={stream} grid={grid} block={block} shared={shared} kernel={kernel}")
    }
}

/// The buffer that an `extra` list describes.
///
/// # Safety
/// The list must be ended, and its pointers valid.
unsafe fn extra_buffer<'a>(mut extra: *const usize) -> Result<&'a [u8]> {
    let (mut buffer, mut size) = (std::ptr::null(), None);
    // SAFETY: each key before the end is followed by its value.
    unsafe {
        while *extra != EXTRA_END {
            match *extra {
                EXTRA_BUFFER => buffer = *extra.add(1) as *const u8,
                EXTRA_BUFFER_SIZE => size = (*extra.add(1) as *const usize).as_ref().copied(),
                _ => return Err(Code::InvalidValue.because("a key in `extra` is unknown")),
            }
            extra = extra.add(2);
        }
        match (buffer.is_null(), size) {
            (false, Some(size)) => Ok(std::slice::from_raw_parts(buffer, size)),
            (true, None | Some(0)) => Ok(&[]),
            _ => Err(Code::InvalidValue.because("`extra` needs both a buffer and its size")),
        }
    }
}

impl Request {
    fn check_geometry(&self, function: &Function) -> Result<()> {
        let check = |condition, rule| Code::InvalidValue.unless(condition, rule);
        let within =
            |shape: [u32; 3], most: [u32; 3]| (0..3).all(|axis| (1..=most[axis]).contains(&shape[axis]));
        check(within(self.grid, MAX_GRID), "the grid is empty or beyond the device's limits")?;
        check(within(self.block, MAX_BLOCK), "the block is empty or beyond the device's limits")?;
        let threads: u32 = self.block.iter().product();
        check(threads <= function.threads_by_bounds(), "the block has more threads than the kernel allows")?;
        let required = function.kernel.required_threads;
        check(
            required.is_none_or(|shape| shape == self.block),
            "the kernel requires a block of another shape",
        )?;
        let most_shared = function.most_dynamic_shared.load(Relaxed);
        check(self.shared <= most_shared, "that much dynamic shared memory needs cuFuncSetAttribute")?;
        Code::LaunchOutOfResources
            .unless(threads <= function.threads_by_registers(), "the block needs too many registers")?;
        let blocks: u64 = self.grid.into_iter().map(u64::from).product();
        let fits = || blocks <= (function.occupancy(threads, self.shared.into()) * MULTIPROCESSORS).into();
        Code::CooperativeLaunchTooLarge
            .unless(!self.cooperative || fits(), "all blocks must be resident at once")
    }

    /// # Safety
    /// The pointers must be as `cuLaunchKernel` requires.
    unsafe fn arguments(&self, kernel: &Kernel) -> Result<Vec<u8>> {
        let wanted = kernel.arguments_size();
        let mut bytes = vec![0; wanted];
        match (self.parameters.is_null(), self.extra.is_null()) {
            (false, false) => {
                return Err(Code::InvalidValue.because("give `kernelParams` or `extra`, not both"));
            }
            (true, true) => bytes.clear(),
            // SAFETY: the caller vouches for the list.
            (true, false) => bytes = unsafe { extra_buffer(self.extra) }?.to_vec(),
            (false, true) => {
                for (index, slot) in kernel.parameters.iter().enumerate() {
                    // SAFETY: the list has a pointer for each parameter.
                    let value = unsafe { *self.parameters.add(index) };
                    Code::InvalidValue.unless(!value.is_null(), "a pointer in `kernelParams` is null")?;
                    // SAFETY: it points to a value of the parameter's size.
                    bytes[slot.range(0)]
                        .copy_from_slice(unsafe { std::slice::from_raw_parts(value, slot.size) });
                }
            }
        }
        if bytes.len() != wanted {
            let code = if bytes.len() > wanted { Code::LaunchOutOfResources } else { Code::InvalidValue };
            return Err(code.because(format!(
                "`{}` takes {wanted} bytes of arguments, not {}",
                kernel.name,
                bytes.len()
            )));
        }
        Ok(bytes)
    }

    /// # Safety
    /// As for [`Self::arguments`].
    unsafe fn submit(&self, driver: &'static Driver) -> Result<()> {
        let (function, stream) = (driver.functions.get(self.function)?, driver.stream(self.stream)?);
        let (context, kernel) = (&function.context, &function.kernel);
        let is_at_home = Arc::ptr_eq(context, &stream.context);
        Code::InvalidHandle.unless(is_at_home, "the kernel and the stream must be from one context")?;
        self.check_geometry(&function)?;
        let launch = Launch {
            module: function.module.clone(),
            kernel: kernel.clone(),
            // SAFETY: the caller vouches for the pointers.
            arguments: unsafe { self.arguments(kernel) }?,
            grid: self.grid,
            block: self.block,
            dynamic_shared_size: self.shared,
            cooperative: self.cooperative,
            rights: context.rights(),
            heap: {
                let mut state = context.state();
                state.has_used_heap |= kernel.uses_heap;
                state.has_printed |= kernel.prints;
                state.heap.clone()
            },
            seed: driver.random.lock().unwrap().u64(..),
        };
        let mut execution = Execution::new(driver.space.clone(), launch);
        let work = move || {
            let progress = execution.advance();
            print(&execution.take_output());
            progress
        };
        stream.submit(driver, Class::Kernel, work).map(drop)
    }
}

macro_rules! launch_function {
    ($name:ident, cooperative: $cooperative:literal $(, $extra:ident)?) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            function: Handle,
            grid_x: u32, grid_y: u32, grid_z: u32,
            block_x: u32, block_y: u32, block_z: u32,
            shared: u32,
            stream: Handle,
            parameters: *const *const u8,
            $($extra: *const usize)?
        ) -> Status {
            let (grid, block) = ([grid_x, grid_y, grid_z], [block_x, block_y, block_z]);
            let extra = None$(.or(Some($extra)))?.unwrap_or(std::ptr::null());
            let request = Request { function, grid, block, shared, stream, parameters, extra, cooperative: $cooperative };
            // SAFETY: the caller provides the arguments that the kernel takes.
            detailed_call(stringify!($name), format_args!("{request}"), |driver| unsafe { request.submit(driver) })
        }
    };
}

launch_function!(cuLaunchKernel, cooperative: false, extra);
launch_function!(cuLaunchCooperativeKernel, cooperative: true);
