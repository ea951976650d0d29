//! Modules, and questions about their kernels.

use std::ffi::c_char;
use std::sync::atomic::Ordering::Relaxed;

use super::{Out, Status, call, optional_text, put, put_if_wanted, required};
use crate::driver::{Driver, Handle};
use crate::error::{Code, Result};
use crate::gpu::{MULTIPROCESSORS, WARP_SIZE};
use crate::image::Image;
use crate::settings::SETTINGS;

const INFO_LOG: [u32; 2] = [3, 4];
const ERROR_LOG: [u32; 2] = [5, 6];
const JIT_OPTION_COUNT: u32 = 35;

const MAX_DYNAMIC_SHARED: u32 = 8;
const SHARED_CARVEOUT: u32 = 9;

/// # Safety
/// As for [`Image::read`], unless `image` is null.
unsafe fn load(driver: &Driver, module: Out<Handle>, image: *const u8) -> Result<()> {
    let (context, module) = (driver.current()?, required(module)?);
    Code::InvalidValue.unless(!image.is_null(), "the image is null")?;
    // SAFETY: the caller vouches for it.
    module.write(driver.load(context, &unsafe { Image::read(image) }?)?);
    Ok(())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoadData(module: Out<Handle>, image: *const u8) -> Status {
    // SAFETY: the caller provides a whole image.
    call("cuModuleLoadData", |driver| unsafe { load(driver, module, image) })
}

/// Fills the log whose buffer and size are these two options, if both are given.
///
/// # Safety
/// The buffer must have that size.
unsafe fn write_log(options: &[u32], values: &mut [usize], log: [u32; 2], text: &str) {
    let [Some(buffer), Some(size)] = log.map(|wanted| options.iter().position(|&option| option == wanted))
    else {
        return;
    };
    let room = values[size] as u32 as usize;
    if values[buffer] != 0 && room != 0 {
        let bytes: Vec<u8> = text.bytes().take(room - 1).chain([0]).collect();
        // SAFETY: the bytes fit the caller's buffer.
        unsafe { (values[buffer] as *mut u8).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        values[size] = bytes.len() - 1;
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoadDataEx(
    module: Out<Handle>,
    image: *const u8,
    count: u32,
    options: *const u32,
    values: *mut usize,
) -> Status {
    call("cuModuleLoadDataEx", |driver| {
        let (options, values): (&[u32], &mut [usize]) = match count as usize {
            0 => (&[], &mut []),
            _ if options.is_null() || values.is_null() => return required(None),
            // SAFETY: both lists have `count` items.
            count => unsafe {
                (std::slice::from_raw_parts(options, count), std::slice::from_raw_parts_mut(values, count))
            },
        };
        Code::InvalidValue
            .unless(options.iter().all(|&option| option < JIT_OPTION_COUNT), "an option is unknown")?;
        // SAFETY: the caller provides a whole image, and buffers of the sizes that it states.
        unsafe {
            let loaded = load(driver, module, image);
            let reason = loaded.as_ref().err().and_then(|error| error.reason.as_deref());
            write_log(options, values, INFO_LOG, "");
            write_log(options, values, ERROR_LOG, reason.unwrap_or_default());
            loaded
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleUnload(module: Handle) -> Status {
    call("cuModuleUnload", |driver| {
        driver.expect_current(&driver.programs.get(module)?.context)?;
        driver.unload(module)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleGetFunction(
    function: Out<Handle>,
    module: Handle,
    name: *const c_char,
) -> Status {
    call("cuModuleGetFunction", |driver| {
        // SAFETY: the caller provides a C string.
        let name = required(unsafe { optional_text(name) })?;
        put(function, *driver.programs.get(module)?.functions.get(name).ok_or(Code::NotFound)?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleGetGlobal_v2(
    address: Out<u64>,
    size: Out<u64>,
    module: Handle,
    name: *const c_char,
) -> Status {
    call("cuModuleGetGlobal", |driver| {
        // SAFETY: the caller provides a C string.
        let (name, program) = (required(unsafe { optional_text(name) })?, driver.programs.get(module)?);
        Code::InvalidValue.unless(address.is_some() || size.is_some(), "ask for the address or the size")?;
        let variable = program.module.variable(name).ok_or(Code::NotFound)?;
        put_if_wanted(address, variable.start);
        put_if_wanted(size, variable.len);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncGetAttribute(value: Out<u32>, attribute: u32, function: Handle) -> Status {
    call("cuFuncGetAttribute", |driver| {
        let function = driver.functions.get(function)?;
        let answer = match attribute {
            0 => function.most_threads(),
            1 => function.kernel.static_shared_size as u32,
            3 => function.kernel.local_size as u32,
            4 => function.registers,
            5 => function.ptx_sm,
            6 => function.binary_sm,
            MAX_DYNAMIC_SHARED => function.most_dynamic_shared.load(Relaxed),
            SHARED_CARVEOUT => function.carveout.load(Relaxed),
            // Constant banks, caches and clusters are not simulated.
            2 | 7 | 10..=15 => 0,
            _ => return Err(Code::InvalidValue.because("the attribute is unknown")),
        };
        put(value, answer)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncSetAttribute(function: Handle, attribute: u32, value: i32) -> Status {
    call("cuFuncSetAttribute", |driver| {
        let function = driver.functions.get(function)?;
        let spare_shared =
            function.context.gpu.most_shared_per_block() - function.kernel.static_shared_size as u32;
        let (setting, range) = match attribute {
            MAX_DYNAMIC_SHARED => (&function.most_dynamic_shared, 0..=spare_shared as i32),
            SHARED_CARVEOUT => (&function.carveout, -1..=100),
            _ => return Err(Code::InvalidValue.because("the attribute cannot be set")),
        };
        Code::InvalidValue.unless(range.contains(&value), "the value is out of range")?;
        setting.store(value as u32, Relaxed);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncGetParamInfo(
    function: Handle,
    index: usize,
    offset: Out<usize>,
    size: Out<usize>,
) -> Status {
    call("cuFuncGetParamInfo", |driver| {
        Code::NotSupported
            .unless(SETTINGS.driver_version >= 12040, "drivers before 12.4 lack this function")?;
        let function = driver.functions.get(function)?;
        let parameter = function.kernel.parameters.get(index).ok_or(Code::InvalidValue)?;
        put_if_wanted(size, parameter.size);
        put(offset, parameter.offset)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuOccupancyMaxActiveBlocksPerMultiprocessor(
    blocks: Out<u32>,
    function: Handle,
    threads: i32,
    dynamic_shared: u64,
) -> Status {
    call("cuOccupancyMaxActiveBlocksPerMultiprocessor", |driver| {
        Code::InvalidValue.unless(threads > 0, "a block needs threads")?;
        put(blocks, driver.functions.get(function)?.occupancy(threads as u32, dynamic_shared))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuOccupancyMaxPotentialBlockSize(
    blocks: Out<u32>,
    threads: Out<u32>,
    function: Handle,
    shared_for: Option<extern "C" fn(u32) -> u64>,
    dynamic_shared: u64,
    limit: u32,
) -> Status {
    call("cuOccupancyMaxPotentialBlockSize", |driver| {
        let function = driver.functions.get(function)?;
        let most = function.most_threads().min(if limit == 0 { u32::MAX } else { limit });
        let sizes = (1..=most).filter(|&size| size % WARP_SIZE == 0 || size == most);
        let resident =
            |size| function.occupancy(size, shared_for.map_or(dynamic_shared, |shared| shared(size)));
        let best = sizes.max_by_key(|&size| size * resident(size)).ok_or(Code::InvalidValue)?;
        put(blocks, resident(best) * MULTIPROCESSORS)?;
        put(threads, best)
    })
}
