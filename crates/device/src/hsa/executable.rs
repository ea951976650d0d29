//! A code object, loaded on a GPU.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_int};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use super::api::*;
use super::gpu::Gpu;
use super::kernel::Entry;
use super::metadata;
use super::target::VERSIONS;
use crate::image::Target;
use crate::{DeviceAddress, DeviceError, Result, Variable};

pub struct Executable {
    gpu: &'static Gpu,
    pub handle: Handle,
    /// The runtime reads through this, in `bytes`, for as long as the executable lives.
    reader: Handle,
    bytes: Vec<u8>,
    kernels: BTreeMap<String, Entry>,
    pub heap: OnceLock<DeviceAddress>,
}

impl Executable {
    pub fn load(gpu: &'static Gpu, bytes: Vec<u8>) -> Result<Self> {
        if let Target::Amd(target) = Target::of(&bytes)
            && !VERSIONS.contains(&target.version)
        {
            return Err(DeviceError::Failed(format!(
                "it is a code object of version {}\nBuild it with -mcode-object-version={} or {}.",
                target.version,
                VERSIONS.start(),
                VERSIONS.end()
            )));
        }
        let kernels = metadata::kernels(&bytes).map_err(DeviceError::Failed)?;
        let kernels = kernels.into_iter().map(|kernel| (kernel.name.clone(), Entry::new(kernel))).collect();
        let mut loaded = Self { gpu, handle: 0, reader: 0, bytes, kernels, heap: OnceLock::new() };
        let Self { handle, reader, bytes, .. } = &mut loaded;
        let (driver, agent) = (gpu.driver, &gpu.agent);
        // SAFETY: the bytes outlive the reader, and that outlives the executable.
        unsafe {
            call!(driver, hsa_code_object_reader_create_from_memory(bytes.as_ptr(), bytes.len(), reader))?;
            call!(
                driver,
                hsa_executable_create_alt(
                    agent.profile,
                    HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT,
                    null(),
                    handle
                )
            )?;
            call!(
                driver,
                hsa_executable_load_agent_code_object(*handle, agent.handle, *reader, null(), null_mut())
            )?;
            call!(driver, hsa_executable_freeze(*handle, null()))?;
        }
        Ok(loaded)
    }

    fn symbol(&self, name: &CStr) -> Result<Option<Handle>> {
        let (driver, mut symbol) = (self.gpu.driver, 0);
        // SAFETY: the call fills in the handle.
        match unsafe {
            (driver.hsa_executable_get_symbol_by_name)(
                self.handle,
                name.as_ptr(),
                &self.gpu.agent.handle,
                &mut symbol,
            )
        } {
            HSA_STATUS_ERROR_INVALID_SYMBOL_NAME => Ok(None),
            status => driver.check("hsa_executable_get_symbol_by_name", status).map(|()| Some(symbol)),
        }
    }

    pub fn variable(&self, name: &CStr) -> Result<Option<Variable>> {
        let Some(symbol) = self.symbol(name)? else { return Ok(None) };
        macro_rules! get {
            ($name:ident as $type:ty) => {
                attribute!(self.gpu.driver, hsa_executable_symbol_get_info(symbol, $name) as $type)?
            };
        }
        if get!(HSA_EXECUTABLE_SYMBOL_INFO_TYPE as c_int) != HSA_SYMBOL_KIND_VARIABLE {
            return Ok(None);
        }
        let bytes = get!(HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_SIZE as u32) as usize;
        Ok(Some(Variable { address: get!(HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_ADDRESS as u64), bytes }))
    }

    pub fn kernel(&self, name: &CStr) -> Result<Option<&Entry>> {
        let Some(entry) = name.to_str().ok().and_then(|name| self.kernels.get(name)) else { return Ok(None) };
        let descriptor = CString::new(&*entry.metadata.symbol).expect("the metadata is sound");
        let Some(symbol) = self.symbol(&descriptor)? else { return Ok(None) };
        let object = attribute!(
            self.gpu.driver,
            hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT) as u64
        )?;
        entry.object.store(object, Relaxed);
        Ok(Some(entry))
    }

    pub fn running_kernels(&self) -> impl Iterator<Item = String> {
        self.kernels.iter().filter(|(_, entry)| entry.running.load(Relaxed) > 0).map(|(name, _)| name.clone())
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        if self.gpu.is_lost() {
            return std::mem::forget(std::mem::take(&mut self.bytes));
        }
        // SAFETY: no kernel of it is running, and a handle that is not 0 is live.
        unsafe {
            if self.handle != 0 {
                (self.gpu.driver.hsa_executable_destroy)(self.handle);
            }
            if self.reader != 0 {
                (self.gpu.driver.hsa_code_object_reader_destroy)(self.reader);
            }
            self.heap.get().into_iter().for_each(|&heap| self.gpu.free(heap));
        }
    }
}
