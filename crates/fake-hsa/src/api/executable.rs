//! Code objects, executables and their symbols.

use std::ffi::{CStr, c_char};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use outboard_device::hsa::api::*;

use super::{Out, unknown};
use crate::code::{Executable, Loaded};
use crate::driver::new_handle;
use crate::error::{Code, require};

const KIND_KERNEL: i32 = 1;
const KERNARG_SEGMENT_SIZE: i32 = 11;
const GROUP_SEGMENT_SIZE: i32 = 13;
const PRIVATE_SEGMENT_SIZE: i32 = 14;
const DYNAMIC_CALLSTACK: i32 = 15;

/// LLVM drops the runtime if it lacks any of these, but does not call them.
macro_rules! absent {
    ($($name:ident)*) => {
        export! {$(
            fn $name(_) { Err(Code::Error.because("the test driver lacks this function")) }
        )*}
    };
}

absent!(hsa_code_object_deserialize hsa_code_object_destroy hsa_executable_create hsa_executable_load_code_object hsa_executable_iterate_symbols hsa_memory_copy);

export! {
    fn hsa_code_object_reader_create_from_memory(driver, start: usize, bytes: usize, reader: Out) {
        require!(start != 0 && bytes > 0, InvalidArgument, "the code object is empty");
        reader.put(driver.readers.insert(new_handle(), (start, bytes)))
    }

    fn hsa_code_object_reader_destroy(driver, reader: Handle) {
        driver.readers.remove(reader).map(drop)
    }

    fn hsa_executable_create_alt(driver, profile: u32, rounding: u32, _options: usize, executable: Out) {
        require!(profile <= 1 && rounding <= 2, InvalidArgument, "the profile or the rounding mode is not known");
        executable.put(driver.executables.insert(new_handle(), Executable::default()))
    }

    fn hsa_executable_load_agent_code_object(driver, executable: Handle, agent: Handle, reader: Handle, _options: usize, handle: Out) {
        let (executable, gpu, (start, bytes)) = (driver.executables.get(executable)?, driver.gpu(agent)?, *driver.readers.get(reader)?);
        require!(!executable.is_frozen.load(SeqCst), Frozen, "nothing can be added to it");
        require!(executable.loaded.get().is_none(), Error, "the test driver takes one code object in an executable");
        // SAFETY: the caller keeps the bytes for as long as the reader.
        let loaded = Loaded::new(driver, gpu, unsafe { std::slice::from_raw_parts(start as *const u8, bytes) })?;
        executable.loaded.get_or_init(|| loaded);
        if handle.0.is_null() { Ok(()) } else { handle.put(new_handle()) }
    }

    // Only now do its symbols have addresses.
    fn hsa_executable_freeze(driver, executable: Handle, _options: usize) {
        let executable = driver.executables.get(executable)?;
        require!(!executable.is_frozen.swap(true, SeqCst), Frozen, "it is frozen already");
        let symbols = executable.loaded.get().into_iter().flat_map(|loaded| loaded.symbols.values());
        symbols.for_each(|symbol| _ = driver.symbols.insert(symbol.address, Arc::clone(symbol)));
        Ok(())
    }

    fn hsa_executable_validate(driver, executable: Handle, problem: Out) {
        driver.executables.get(executable).and_then(|_| problem.put(0u32))
    }

    fn hsa_executable_destroy(driver, executable: Handle) {
        driver.executables.remove(executable)?.loaded.get().into_iter().for_each(|loaded| loaded.unload(driver));
        Ok(())
    }

    fn hsa_executable_get_symbol_by_name(driver, executable: Handle, name: *const c_char, agent: Option<&Handle>, out: Out) {
        require!(!name.is_null(), InvalidArgument, "the name is null");
        // SAFETY: the caller provides a C string.
        let (executable, name) = (driver.executables.get(executable)?, unsafe { CStr::from_ptr(name) }.to_string_lossy());
        let symbol = executable.loaded.get().and_then(|loaded| loaded.symbols.get(&*name));
        out.put(symbol.filter(|symbol| Some(&symbol.agent) == agent).ok_or(Code::InvalidSymbolName.quietly())?.address)
    }

    fn hsa_executable_symbol_get_info(driver, symbol: Handle, attribute: i32, value: Out) {
        let symbol = driver.symbols.get(symbol)?;
        match (attribute, symbol.kernel.as_ref().map(|kernel| &kernel.descriptor)) {
            (HSA_EXECUTABLE_SYMBOL_INFO_TYPE, None) => value.put(HSA_SYMBOL_KIND_VARIABLE),
            (HSA_EXECUTABLE_SYMBOL_INFO_TYPE, Some(_)) => value.put(KIND_KERNEL),
            (HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_ADDRESS, None) | (HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT, Some(_)) => value.put(symbol.address),
            (HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_SIZE, None) => value.put(symbol.bytes as u32),
            (KERNARG_SEGMENT_SIZE, Some(kernel)) => value.put(kernel.argument_bytes),
            (GROUP_SEGMENT_SIZE, Some(kernel)) => value.put(kernel.group_bytes),
            (PRIVATE_SEGMENT_SIZE, Some(kernel)) => value.put(kernel.private_bytes),
            (DYNAMIC_CALLSTACK, Some(kernel)) => value.put(kernel.has_dynamic_stack),
            _ => unknown(attribute),
        }
    }
}
